#include "worker/stdio_worker.hpp"

#include <fmt/format.h>

#include "base/invariant.hpp"
#include "base/random.hpp"
#include "worker/streams.hpp"

namespace procpool::worker {
namespace {

// A stream mostly closes because the worker is exiting, and its status says more than that.
constexpr Duration time_to_exit = 250ms;

// Always 18 digits, so that it fits any worker's integers and is no prefix of another.
std::string fresh_nonce() {
    constexpr std::uint64_t least = 100'000'000'000'000'000;
    return std::to_string(least + random_number() % (9 * least));
}

}  // namespace

StdioWorker::StdioWorker(Host& host, Observer& observer, Identity identity)
    : Worker(host, observer, std::move(identity)),
      input_(host.loop, [this](io::Readiness) { write_requests(); }),
      output_(host.loop, [this](io::Readiness) { read_output(); }),
      first_read_(host.loop, [this](FirstRead::Signs signs) { on_first_signs(signs); }),
      write_soon_(host.loop, [this] { begin_exchange(); }),
      timeout_(host.loop, [this] { on_timeout(); }),
      closed_timer_(host.loop,
                    [this] {
                        if (dying()) return;
                        condemn(Reason::closed_stream,
                                fmt::format("closed its {}", closed_stream_));
                    }),
      look_again_(host.loop, [this] { look_again(); }),
      exchange_(settings().framing) {}

// ---- Start and end

Outcome StdioWorker::prepare(Launch& launch) {
    auto ends = make_stdio_streams(settings(), launch);
    if (!ends) return ends.problem();
    input_.open(std::move(ends->input));
    output_.open(std::move(ends->output));
    output_.want({.read = true});
    if (!settings().framing.tagged()) return first_read_.prepare();
    greeting_.emplace();
    return {};
}

void StdioWorker::confirm_ready() {
    if (settings().ready_output) {
        drain();
        banner_.finish();
    }
    if (!settings().probe) return become_ready();
    send({*settings().probe, forever}, io::now(), Purpose::probe);
}

Duration StdioWorker::hang_up(bool healthy) {
    // The end of stdin would complete half a request, or under `eof` be an empty one.
    const bool would_run = exchange_ && exchange_.written() > 0 && !exchange_.all_written();
    const bool may_finish = healthy && !exchange_ && input_ && !settings().one_shot();
    first_read_.finish();
    exchange_.clear();
    progress_ = Progress::discarded;
    paused_ = false;
    timeout_.cancel();
    would_run ? input_.want({}) : input_.close();
    output_.want({.read = true});  // So that last words do not block it.
    return may_finish ? settings().exit_timeout : Duration::zero();
}

void StdioWorker::conclude(const Exit& exit, Fault& fault) {
    look_for_first_read();
    paused_ = false;
    // The exit can be seen before the last output. If that completes a reply, the pool may hand
    // this worker its next request at once, which is then given back below.
    drain();
    banner_.finish();
    if (progress_ == Progress::relayed) {
        if (exit.clean()) fault.reason = Reason::spent;
        return;
    }
    if (exchange_ && progress_ == Progress::sent && settings().one_shot()) {
        return conclude_one_shot(exit, fault);
    }
    // If it crashed, the last line may be its banner's.
    const bool believed = !banner_leads_reply_ || exit.clean();
    if (exchange_ && progress_ == Progress::sent && purpose_ == Purpose::call && believed &&
        !exchange_.answered_unread(left_in_pipe())) {
        deliver_replies();
    }
    give_back_unread(fault);
}

void StdioWorker::conclude_one_shot(const Exit& exit, Fault& fault) {
    if (exit.signal != 0) return;
    fault.reason = Reason::spent;
    if (exit.clean()) {
        exchange_.end_reply();
        return deliver_replies();
    }
    exchange_.clear();
    note_reply();
    observer_.on_reply(Failure{.code = Code::failed,
                               .summary = fmt::format("worker {} {}", pid(), exit.describe()),
                               .output = diagnostics_.tail()});
}

void StdioWorker::give_back_unread(Fault& fault) {
    // Something that left the group could still read what is in the pipe.
    const bool no_reader = input_ && (io::poll_now(input_.fd(), 0) & POLLERR) != 0;
    const bool calling = exchange_ && purpose_ == Purpose::call;
    if (calling) fault.unread = exchange_.take_unread(no_reader ? left_in_pipe() : 0);
    fault.never_served = !has_replied() && (!calling || fault.unread.size() == exchange_.size());
    fault.connection_unaccepted = true;
    exchange_.clear();
}

std::optional<Streams> StdioWorker::connect() {
    // If it has just died, the connection is better off with another worker.
    if (dying() || was_just_killed()) return std::nullopt;
    progress_ = Progress::relayed;
    first_read_.finish();
    return Streams{input_.release(), output_.release()};
}

// ---- Requests

void StdioWorker::send(Request request, Time now, Purpose purpose) {
    if (!exchange_) {
        progress_ = Progress::unsent;
        purpose_ = purpose;
        abandoned_at_ = forever;
        due_since_ = now;
        previous_sent_at_ = std::exchange(sent_at_, now);
        // After this turn's events, so that stray output or a death that has already happened is
        // seen while the request can still go to another worker.
        write_soon_.schedule();
    }
    invariant(progress_ == Progress::unsent, "a worker has one exchange at a time");
    exchange_.add(std::move(request), settings().framing.has_nonce() ? fresh_nonce() : "");
}

void StdioWorker::begin_exchange() {
    if (!exchange_ || dying()) return;
    exchange_.seal();
    set_timeout();
    if (closed_stream_ != nullptr) return;
    if (was_just_killed()) return on_closed("stdin");
    if (first_read_.awaited() && exchange_.total() > 0) return offer_first_request();
    first_read_.finish();
    // Until the worker has shown that it works, what it said may explain a failed start.
    if (!warming_up()) diagnostics_.forget(!has_replied());
    write_requests();
}

void StdioWorker::write_requests() {
    if (!exchange_ || dying() || closed_stream_ != nullptr) return input_.want({});
    const io::Transfer transfer = io::write_some(input_.fd(), exchange_.unwritten(io::most_pieces));
    exchange_.wrote(transfer.count);
    if (!transfer.ended) progress_ = Progress::sent;
    const bool more = !transfer.ended && !exchange_.all_written();
    input_.want({.write = more});
    output_.want({.read = !paused_});
    // A one-shot worker is free to stop reading once it has seen enough.
    if (!more && settings().one_shot() && progress_ == Progress::sent) return input_.close();
    if (transfer.ended) return on_closed("stdin");
    if (!more && quick_reads_.worth_trying()) quick_reads_.record(read_output() > 0);
}

// ---- Trouble

void StdioWorker::fail_exchange(Reason reason, std::string detail, std::string advice) {
    progress_ = Progress::discarded;
    // What it has not read of a batch can go to another worker, once it can read no more.
    if (exchange_.size() > 1) return condemn(reason, std::move(detail));
    report({reason, std::move(detail), false, std::move(advice)});
}

void StdioWorker::on_closed(const char* stream) {
    if (closed_stream_ != nullptr) return;
    closed_stream_ = stream;
    closed_timer_.set_after(time_to_exit);
}

}  // namespace procpool::worker
