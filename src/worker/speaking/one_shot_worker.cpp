#include "worker/speaking/one_shot_worker.hpp"

#include <fmt/format.h>

#include <climits>

#include "base/random.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace procpool::worker {
namespace {

constexpr Duration check_interval = 50ms;

}  // namespace

OneShotWorker::OneShotWorker(Host& host, Observer& observer, Identity identity)
    : StdioWorker(host, observer, std::move(identity)),
      first_read_(host.loop, channel_, [this](const auto& signs) { on_first_signs(signs); }),
      check_again_(host.loop, [this] {
          first_read_.check();
          if (first_read_.watching()) check_again_.set_after(check_interval);
      }) {}

Outcome OneShotWorker::prepare(Launch& launch) {
    const Outcome opened = StdioWorker::prepare(launch);
    return opened ? first_read_.prepare() : opened;
}

void OneShotWorker::confirm_ready() {
    channel_.drain();
    banner_.finish();
    become_ready();
}

void OneShotWorker::take_last_signs() {
    first_read_.check();
    channel_.drain();
}

// The end of its stdin is an empty request, and not a sign to finish.
Duration OneShotWorker::hang_up(bool /*healthy*/) { return StdioWorker::hang_up(false); }

void OneShotWorker::discard() {
    first_read_.finish();
    StdioWorker::discard();
}

// ---- The request

// All that it prints is its reply, so only the time of its read matters.
void OneShotWorker::begin(CallNumber /*first*/) {
    if (!is_fit_to_send()) return;
    Call& call = calls_.first();
    const protocol::Framing& framing = settings().framing;
    enqueue(call, {}, call.request, framing.after(framing.has_nonce() ? fresh_nonce() : ""));
    if (channel_.outgoing().empty()) {
        return on_first_signs(
            {.has_read = true, .input_changed = true, .output_came_first = false, .output = {}});
    }
    const auto offered = first_read_.offer(PIPE_BUF);
    if (!offered) return condemn(Reason::start_failed, offered.problem().message);
    if (*offered > 0) return check_again_.set_after(check_interval);
    call.start = Call::unsent;
    StdioWorker::on_closed(Channel::End::input);
}

void OneShotWorker::on_first_signs(const FirstRead::Signs& signs) {
    // It need never read, and its stream begins with its first output.
    const bool streaming = !signs.output.empty() && calls_.first().streams;
    const bool begun = signs.has_read || signs.input_changed || streaming;
    if (begun) {
        first_read_.finish();
        note_first_read();
        channel_.listen();
    }
    if (!signs.output.empty()) on_output(signs.output);
    if (begun && !discarded()) channel_.write();
}

// It is free to stop reading once it has seen enough, and to close its stdout before it exits.
void OneShotWorker::on_closed(Channel::End end) {
    if (end == Channel::End::output) return;
    channel_.stop_writing();
    channel_.close_input();
}

// ---- The reply

// What it prints before it has a request stays in the pipe, and begins the reply. But it must be
// read up to the line that --ready-output waits for, unless that was its template's.
std::size_t OneShotWorker::appetite() const {
    if (first_read_.watching() || paused()) return 0;
    const bool in_banner = warming_up() && settings().ready_output && !settings().preload;
    return has_request() || in_banner || dying() ? banner_.portion() : 0;
}

void OneShotWorker::on_output(std::string_view bytes) {
    if (discarded()) return;
    if (!has_request()) {
        diagnostics_.remember(bytes);
        return banner_.feed(bytes);
    }
    Call& call = calls_.first();
    if (call.streams) return pass_part(call, std::string(bytes));
    const std::size_t most = settings().framing.max_reply;
    if ((call.reply.bytes += bytes).size() <= most) return;
    fail(Reason::bad_reply, fmt::format("replied with more than --max-reply {}: {}",
                                        format_size(most), quote(call.reply.bytes)));
}

void OneShotWorker::conclude(const Exit& exit, Fault& fault) {
    first_read_.check();
    // It may have replied without reading, and the rest of that reply is still in the pipe.
    if (first_read_.watching() && exit.signal == 0) first_read_.finish();
    StdioWorker::conclude(exit, fault);
    banner_.finish();
    if (relayed()) return;
    if (!has_request() || discarded()) return give_back_unread(fault);
    fault.call_id = running_call();
    if (exit.signal != 0) return;
    fault.reason = Reason::spent;
    channel_.stop_writing();
    pass_answer(calls_.first(), judge(exit));
}

Answer OneShotWorker::judge(const Exit& exit) {
    Reply& reply = calls_.first().reply;
    if (!settings().ok_statuses.test(static_cast<std::size_t>(exit.status))) {
        Failure failed = failure(exit.describe());
        failed.details = last_bytes(chomp(reply.bytes), Diagnostics::tail_limit);
        return failed;
    }
    auto complaint = settings().framing.find_failure(reply.bytes);
    return judge_output(std::move(reply.bytes), complaint);
}

}  // namespace procpool::worker
