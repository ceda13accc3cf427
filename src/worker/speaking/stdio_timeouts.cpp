// How a StdioWorker awaits the limits of its CallClock, and what it does when one has passed.
#include <fmt/format.h>

#include "base/units.hpp"
#include "worker/speaking/stdio_worker.hpp"

namespace procpool::worker {
namespace {

// A worker that took longer to read its first request was still loading.
constexpr Duration time_to_wake = 20ms;

}  // namespace

void StdioWorker::note_first_read() {
    if (!warming_up()) diagnostics_.forget(true);
    if (clock_.note_first_read(io::now()) > time_to_wake) note_loaded();
    set_timeout();
}

void StdioWorker::note_progress() {
    clock_.note_progress(io::now());
    set_timeout();
}

void StdioWorker::note_stream_progress(Call& call) {
    if (!settings().times_each_part) return;
    clock_.renew_own_limit(call, io::now());
    note_progress();
}

void StdioWorker::set_timeout() {
    if (calls_.empty() || discarded_) return;
    timeout_.set(std::min(clock_.deadline(loading()).time, clock_.next_own_deadline()));
}

void StdioWorker::on_timeout() {
    // The supervisor may have been the one that stalled, and the next call may now begin.
    take_last_signs();
    if (closing()) return;
    const Time now = io::now();
    for (Call* call = nullptr; !dying() && (call = clock_.take_expired(now)) != nullptr;) {
        expire(*call);
    }
    if (calls_.empty() || dying() || discarded_) return;
    const auto [due, limit] = clock_.deadline(loading());
    due <= now ? expire_worker(limit) : set_timeout();
}

void StdioWorker::expire(Call& call) {
    if (call.purpose == Purpose::probe) {
        fail(Reason::probe_failed,
             "did not answer --probe within " + format_duration(call.own_limit.value_or(forever)));
    } else if (!call.abandoned) {
        give_up(call);
    } else if (call.listener != nullptr) {
        call.listener->on_stuck();
    } else {
        observer_.on_doubt(Reason::drain_timeout);
    }
}

void StdioWorker::give_up(const Call& call) {
    Failure timed_out =
        failure("did not reply within " + format_duration(call.own_limit.value_or(forever)));
    timed_out.code = Code::call_timeout;
    if (call.listener != nullptr) call.listener->on_given_up(timed_out);
}

void StdioWorker::expire_worker(CallClock::Limit limit) {
    if (limit == CallClock::Limit::loading) {
        discard();
        return condemn(Reason::start_timeout,
                       fmt::format("did not read its first request within {}, the longer of "
                                   "--start-timeout and --call-timeout",
                                   format_duration(clock_.time_to_load())));
    }
    if (limit == CallClock::Limit::drain) {
        return fail(Reason::drain_timeout, "was still busy after its client had left");
    }
    Call& call = calls_.first();
    // A worker that takes parameters can see that its call is cancelled, so it may yet end it.
    if (takes_parameters() && !settings().call_timeout_is_final && call.purpose == Purpose::call &&
        !call.own_limit && !call.abandoned && !clock_.draining()) {
        call.own_limit = settings().call_timeout;
        call.overdue = true;
        return give_up(call);
    }
    const char* due = awaited() != nullptr             ? awaited()
                      : call.purpose == Purpose::call  ? "reply"
                      : call.purpose == Purpose::probe ? "answer --probe"
                                                       : "answer --reset";
    const Duration time = call.overdue ? settings().call_timeout : clock_.time_for(call);
    fail(call.purpose == Purpose::probe ? Reason::probe_failed : Reason::call_timeout,
         fmt::format("did not {} within {}", due, format_duration(time)), silence_hint());
}

}  // namespace procpool::worker
