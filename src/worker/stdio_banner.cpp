// What a stdio worker prints before it has read its first request is a banner: it is logged, and is
// in no reply.

#include <climits>

#include "base/text.hpp"
#include "worker/procfs.hpp"
#include "worker/stdio_worker.hpp"
#include "worker/streams.hpp"

namespace procpool::worker {

void StdioWorker::offer_first_request() {
    // All that a one-shot worker prints is its reply, so only the time of its read matters.
    if (settings().one_shot()) return offer(PIPE_BUF);
    const Duration waited = io::now() - sent_at_;
    const Activity activity = activity_of(pid(), input_.fd());
    const Duration time_left =
        warming_up() ? started_at() + settings().rules.start_timeout - sent_at_ : time_to_load();
    const FirstRequest::Step step = first_request_.next(activity, waited, time_left / 2);
    if (step == FirstRequest::Step::send_whole) {
        // One that polls can print between waking and reading.
        if (activity.polls && exchanges_one_line()) return offer(PIPE_BUF);
        drain();
        if (closed_stream_ != nullptr || dying()) return;
        on_first_read(false, {});
        return write_requests();
    }
    // A request of one byte is whole as soon as it is read, and its reply could not be told from
    // a banner that came just before. So it is kept back while the worker is plainly not reading.
    if (step == FirstRequest::Step::keep_back ||
        (exchange_.total() == 1 && !may_await_stdin(pid()))) {
        return look_again_soon();
    }
    offer(1);
}

// Then all output that precedes the read is banner, and the reply is the last line.
bool StdioWorker::exchanges_one_line() const {
    const protocol::Framing& framing = settings().framing;
    return framing.kind == protocol::Framing::Kind::line && !framing.marked() &&
           framing.suffix.empty() && !settings().pty && exchange_.size() == 1 &&
           exchange_.total() <= PIPE_BUF;
}

void StdioWorker::look_again_soon() {
    look_again_.set_after(std::min<Duration>((io::now() - sent_at_) / 16, 100ms));
}

void StdioWorker::look_again() {
    if (progress_ == Progress::unsent) {
        // Not through `begin_exchange`, which would count each look as a request.
        if (loading() && !dying() && closed_stream_ == nullptr) offer_first_request();
        return;
    }
    if (!first_read_.watching()) return await_next_read();
    // The pipe tells only when all of an offer has been read, and a one-shot worker may stop short.
    look_for_first_read();
    if (first_read_.watching()) look_again_soon();
}

void StdioWorker::offer(std::size_t most) {
    drain();
    if (closed_stream_ != nullptr) return;
    output_.want({});
    if (!first_read_.watch(input_.fd(), output_.fd())) {
        return condemn(Reason::start_failed, system_problem("cannot be watched").message);
    }
    const std::string_view first = exchange_.unwritten(1)[0].substr(0, most);
    if (io::write_some(input_.fd(), first).count == 0) {
        output_.want({.read = true});
        return on_closed("stdin");
    }
    first_byte_ = first[0];
    exchange_.wrote(first.size());
    progress_ = Progress::sent;
    if (settings().one_shot()) look_again_.set_after(50ms);
}

void StdioWorker::on_first_signs(FirstRead::Signs signs) {
    std::string output;
    if (signs.output_came_first && output_) {
        const io::Chunk chunk(output_.fd(), banner_.portion());
        output = chunk.bytes();
        if (chunk.ended) output_.close();
    }
    // Asked after the output was taken: if it has still not read, all of that came before.
    // A one-shot worker need never read, and its stream begins with its first output.
    const bool streaming = !output.empty() && exchange_.current().streams;
    if (left_in_pipe() < exchange_.written() ||
        (settings().one_shot() && (signs.input_changed || streaming))) {
        return on_first_read(signs.output_came_first, std::move(output));
    }
    settings().one_shot() ? take_replies(output) : take_banner(output);
    if (signs.input_changed) on_closed("stdin");
    if (!output_ && !settings().one_shot()) on_closed("stdout");
}

void StdioWorker::on_first_read(bool output_came_first, std::string output) {
    first_read_.finish();
    std::string_view reply = output;
    const bool whole = exchange_.all_written();
    const bool had_a_line = !settings().one_shot() && exchange_.written() > 1;
    // A terminal passes output on later than it was written, so there the order says less.
    const bool may_have_banner = output_came_first || (settings().pty && !whole);
    if (had_a_line) {
        banner_leads_reply_ = output_came_first && !warming_up();
    } else if (!settings().one_shot() && may_have_banner) {
        drain_stream(output_.fd(), [&] {
            const io::Chunk chunk(output_.fd());
            output += chunk.bytes();
            return chunk.count;
        });
        reply = output;
        if (whole && !output.empty() && !dying()) {
            return fail_exchange(
                Reason::bad_reply,
                "printed " + quote(output) +
                    " as it read its first request, which was empty, so banner and "
                    "reply cannot be told apart; give --probe");
        }
        const std::size_t banner = output_came_first ? output.size() - echo_in(output, first_byte_)
                                                     : output.rfind('\n') + 1;
        take_banner(reply.substr(0, banner));
        reply.remove_prefix(banner);
    }
    banner_.finish();
    if (!warming_up()) diagnostics_.forget(true);

    const Time now = io::now();
    if (now - sent_at_ > 20ms) note_loaded();
    if (!exchange_.current().timeout) due_since_ = now;
    if (abandoned_at_ < forever) abandoned_at_ = now;
    set_timeout();
    if (!reply.empty()) take_output(reply);
    if (!output_ && !settings().one_shot()) return on_closed("stdout");
    if (progress_ == Progress::sent) write_requests();
    output_.want({.read = !paused_});
}

void StdioWorker::take_banner(std::string_view bytes) {
    // It may explain a failed start. The first read forgets it, so `--stderr fail` never sees it.
    diagnostics_.remember(bytes);
    banner_.feed(bytes);
}

// What a worker prints before its only use cannot reach the wrong caller, so it stays in the pipe
// and begins the reply.
bool StdioWorker::keeps_early_output() const {
    if (!first_read_.awaited() || dying()) return false;
    // The banner of a fork ended with its template's.
    const bool checked = settings().rules.traits.has_readiness_check && !settings().preload;
    if (warming_up() && checked) return false;
    if (settings().one_shot()) return !exchange_ || progress_ == Progress::unsent;
    return settings().gateway && !exchange_;
}

// Some workers print a banner only once they have read, or hold it in a buffer until then.
void StdioWorker::take_probe_answer(std::string_view bytes) {
    const std::optional<Regex>& expected = settings().probe_reply;
    while (!bytes.empty()) {
        const Exchange::Step step = exchange_.feed(bytes);
        if (step == Exchange::Step::more) return;
        if (step == Exchange::Step::bad) {
            return report({.reason = Reason::probe_failed,
                           .detail = exchange_.complaint() + ", to --probe",
                           .never_served = true});
        }
        if (auto error = probe_error()) {
            return report({.reason = Reason::probe_failed, .detail = *error, .never_served = true});
        }
        const std::string answer = exchange_.retract_reply();
        const bool answered =
            exchange_.all_written() && (expected ? expected->matches(answer) : bytes.empty());
        // Before a marker, a banner arrives as the first lines of the answer.
        const std::size_t own_line = answered ? chomp(answer).rfind('\n') + 1 : answer.size();
        if (own_line > 0) take_banner(answer.substr(0, own_line).append("\n"));
        if (!answered) continue;
        exchange_.clear();
        take_banner(bytes);
        return become_ready();
    }
}

}  // namespace procpool::worker
