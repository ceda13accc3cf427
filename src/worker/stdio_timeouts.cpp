// How long a stdio worker may take to load and to reply, and what to say when it takes longer.
#include <fmt/format.h>

#include "base/text.hpp"
#include "base/units.hpp"
#include "worker/stdio_worker.hpp"

namespace procpool::worker {

void StdioWorker::hurry() {
    if (!exchange_ || dying()) return;
    abandoned_at_ = std::min(abandoned_at_, io::now());
    pause(false);
    set_timeout();
}

void StdioWorker::pause(bool paused) {
    if (!exchange_ || dying() || std::exchange(paused_, paused) == paused) return;
    output_.want({.read = !paused && !first_read_.watching()});
    due_since_ = io::now();
    set_timeout();
}

void StdioWorker::set_timeout() {
    if (paused_) return timeout_.cancel();
    const std::optional<Duration> own = exchange_.current().timeout;
    if (!loading()) {
        return timeout_.set(std::min(due_since_ + own.value_or(settings().call_timeout),
                                     abandoned_at_ + settings().drain_timeout));
    }
    // --call-timeout runs only from the first read, but a caller's own limit runs already.
    // While the worker warms up, the start timer covers it.
    const Duration limit = std::min(own.value_or(forever), time_to_load());
    timeout_.set(warming_up() ? forever : sent_at_ + limit);
}

void StdioWorker::on_timeout() {
    // The supervisor may have been the one that stalled, and the next call may now begin.
    const Time overdue = due_since_;
    look_for_first_read();
    drain();
    if (!exchange_ || due_since_ != overdue || timeout_.pending() || paused_ || dying()) return;
    if (closed_stream_ != nullptr) return;

    const std::optional<Duration> own = exchange_.current().timeout;
    const std::string limit = format_duration(own.value_or(settings().call_timeout));
    if (loading() && own.value_or(forever) > time_to_load()) {
        return condemn(Reason::start_timeout,
                       fmt::format("did not read its first request within {}, the longer of "
                                   "--start-timeout and --call-timeout",
                                   format_duration(time_to_load())));
    }
    if (!loading() && abandoned_at_ + settings().drain_timeout <= io::now()) {
        return fail_exchange(Reason::drain_timeout, "was still busy after its client had left");
    }
    const char* awaited = exchange_.all_answered()     ? "go back to reading after its batch"
                          : purpose_ == Purpose::call  ? "reply"
                          : purpose_ == Purpose::probe ? "answer --probe"
                                                       : "answer --reset";
    fail_exchange(purpose_ == Purpose::probe ? Reason::probe_failed : Reason::call_timeout,
                  fmt::format("did not {} within {}", awaited, limit), explain_silence());
}

std::string StdioWorker::silence_hint() const {
    if (has_replied() || dying() || settings().one_shot() || settings().framing.tagged()) return {};
    if (awaits_ready_output()) {
        return "it is waiting for input, but no line has matched --ready-output; if it buffers its "
               "output, make it flush or give --pty";
    }
    if (!exchange_ || progress_ == Progress::unsent || loading()) return {};
    std::string advice = "it may be buffering its output, so make it flush or give --pty";
    if (const std::string_view part = exchange_.partial_reply(); !part.empty()) {
        advice = quote(part) + " lacks the end that --framing, --until or --until-line asks for";
    } else if (settings().pty) {
        advice = "it may be buffering its input, or print nothing for this request";
    }
    return "it is waiting for more input, but has not finished a reply; " + advice;
}

}  // namespace procpool::worker
