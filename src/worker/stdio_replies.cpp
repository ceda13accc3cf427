// What a stdio worker prints once it has read: exactly one reply to each request.

#include <fmt/format.h>

#include <thread>

#include "base/text.hpp"
#include "worker/procfs.hpp"
#include "worker/stdio_worker.hpp"
#include "worker/streams.hpp"

namespace procpool::worker {
namespace {

std::string stray_complaint(std::string_view output) {
    return fmt::format(
        "printed {} when no reply was due; stdout is for replies, so send other output to stderr",
        quote(output));
}

}  // namespace

// Returns how much there was to read.
std::size_t StdioWorker::read_output() {
    if (!output_ || first_read_.watching() || paused_) return 0;
    if (keeps_early_output()) {
        output_.want({});
        return 0;
    }
    // Matching each line takes time, and one turn of the loop has only so much.
    const std::size_t most = settings().framing.last_line ? 16 * kibibyte : banner_.portion();
    const io::Chunk chunk(output_.fd(), most);
    if (chunk.ended) {
        output_.close();
        if (!settings().one_shot()) on_closed("stdout");
    }
    if (chunk.count > 0) take_output(chunk.bytes());
    return chunk.count;
}

// Never up to the end of the stream: something that left the group may hold it open.
void StdioWorker::drain() {
    drain_stream(output_.fd(), [this] { return read_output(); });
}

void StdioWorker::take_output(std::string_view bytes) {
    if (progress_ == Progress::discarded) return;
    if (greeting_) return take_greeting(bytes);
    if (exchange_ && progress_ == Progress::sent) {
        return warming_up() ? take_probe_answer(bytes) : take_replies(bytes);
    }
    first_read_.awaited() ? take_banner(bytes) : take_stray(bytes);
}

void StdioWorker::take_stray(std::string_view bytes) {
    if (dying() && !has_replied()) return take_banner(bytes);  // Its exit explains more.
    Fault fault{Reason::stray_output, stray_complaint(bytes)};
    give_back_unread(fault);
    progress_ = Progress::discarded;
    report(std::move(fault));
}

void StdioWorker::take_replies(std::string_view bytes) {
    if (exchange_.all_answered() && !banner_leads_reply_) return check_last_reply(bytes);
    bool answered = false;
    while (!bytes.empty()) {
        if (exchange_.all_answered()) banner_.feed(exchange_.retract_reply() + "\n");
        const Exchange::Step step = exchange_.feed(bytes);
        if (step == Exchange::Step::bad) {
            return fail_exchange(Reason::bad_reply, exchange_.complaint());
        }
        if (exchange_.all_answered() && (bytes.empty() || !banner_leads_reply_))
            return check_last_reply(bytes);
        answered = answered || step != Exchange::Step::more;
        if (step != Exchange::Step::part) continue;
        observer_.on_part(exchange_.take_part());
        if (stopping()) return;
    }
    if (!answered) return;
    due_since_ = io::now();
    set_timeout();
    if (settings().framing.identifies_replies()) deliver_replies();
}

void StdioWorker::check_last_reply(std::string_view extra) {
    // A stray line that is taken for a reply would shift every later reply to the wrong caller. It
    // shows as a reply whose request is still in the pipe. Looking costs a system call, so it is
    // skipped for calls that are under a millisecond apart: it would mostly come too late.
    const bool worth_asking =
        !settings().framing.tagged() &&
        (!has_replied() || exchange_.size() > 1 || io::now() - previous_sent_at_ > 1ms);
    if (worth_asking && exchange_.answered_unread(left_in_pipe())) {
        progress_ = Progress::discarded;
        return condemn(Reason::stray_output, stray_complaint(exchange_.last_reply().text));
    }
    if (!exchange_.all_written()) {
        return fail_exchange(Reason::bad_reply, "replied before it had the whole request");
    }
    if (!extra.empty()) {
        return fail_exchange(
            Reason::bad_reply,
            fmt::format("gave more than one reply: {} came after {}{}", quote(extra),
                        quote(exchange_.last_reply().text),
                        settings().framing.delimited()
                            ? "; for replies of many lines, give --until or --until-line"
                            : ""));
    }
    if (auto error = probe_error()) return fail_exchange(Reason::probe_failed, *error);
    const std::optional<Regex>& expected = settings().probe_reply;
    if (purpose_ == Purpose::probe && expected && !expected->matches(exchange_.last_reply().text)) {
        note_reply();
        return fail_exchange(Reason::probe_failed,
                             "answered --probe with " + quote(exchange_.last_reply().text));
    }
    const bool in_doubt =
        banner_leads_reply_ || (exchange_.size() > 1 && !settings().framing.identifies_replies());
    in_doubt ? await_next_read() : deliver_replies();
}

// One stray line makes a batch look complete while its last reply is still to come. The pipe does
// not show that, since the worker has buffered all its requests. So the replies are held back until
// the worker reads again.
void StdioWorker::await_next_read() {
    if (!exchange_ || !exchange_.all_answered() || progress_ != Progress::sent || dying()) return;
    // It has usually just been interrupted on its way to the read.
    if (!may_await_stdin(pid()) && (std::this_thread::yield(), !may_await_stdin(pid()))) {
        return look_again_.set_after({});
    }
    drain();
    if (progress_ == Progress::sent) deliver_replies();
}

// The observer may start the next exchange at the last reply, and stop the worker at any.
void StdioWorker::deliver_replies() {
    banner_leads_reply_ = false;
    exchange_.take_replies(delivering_);
    if (!exchange_) timeout_.suspend();
    if (!exchange_ && std::exchange(paused_, false)) output_.want({.read = true});
    for (Exchange::Reply& reply : delivering_) {
        if (stopping()) break;
        note_reply();
        const bool streams = reply.streams;
        Answer outcome = judge(std::move(reply));
        const bool has_parts = settings().framing.tagged() || settings().one_shot();
        if (streams && outcome && !(has_parts && outcome->bytes.empty())) {
            observer_.on_part(std::exchange(outcome->bytes, {}));
        }
        if (!stopping()) observer_.on_reply(std::move(outcome));
    }
    delivering_.clear();
}

Answer StdioWorker::judge(Exchange::Reply reply) {
    if (reply.failure && settings().framing.tagged()) return explain_error(*reply.failure);
    const bool stderr_fails = settings().stderr_use == config::Stderr::fail;
    if (stderr_fails || reply.failure) diagnostics_.drain();
    if (reply.failure) {
        // In a batch, there is no telling whose it is.
        const bool own = !diagnostics_.silent() && settings().rules.traits.batch == 1;
        return Failure{.code = Code::failed,
                       .summary = fmt::format("worker {} {}", pid(), *reply.failure),
                       .output = own ? diagnostics_.tail() : ""};
    }
    if (stderr_fails && !diagnostics_.silent()) {
        return Failure{
            .code = Code::failed,
            .summary = fmt::format("worker {} wrote to stderr, which --stderr fail forbids", pid()),
            .output = diagnostics_.tail()};
    }
    return Reply{std::move(reply.text)};
}

std::size_t StdioWorker::left_in_pipe() const { return unread_bytes(input_.fd()); }

}  // namespace procpool::worker
