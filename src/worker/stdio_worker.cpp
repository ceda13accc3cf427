#include "worker/stdio_worker.hpp"

#include <fmt/core.h>

#include "base/invariant.hpp"
#include "base/random.hpp"
#include "io/transfer.hpp"
#include "worker/streams.hpp"

namespace procpool::worker {
namespace {

using Step = protocol::ReplyCollector::Step;

// A stream mostly closes because the worker is exiting, and its status says more than that.
constexpr Duration time_to_exit = 250ms;

// Always 18 digits, so that it fits any worker's integers and is no prefix of another.
std::string fresh_nonce() {
    constexpr std::uint64_t least = 100'000'000'000'000'000;
    return std::to_string(least + random_number() % (9 * least));
}

std::string stray_complaint(std::string_view output, bool has_replied) {
    const char* advice =
        has_replied ? "when no reply was due; stdout is for replies, so send other output to stderr"
                    : "before it read a request; to skip a banner, give --ready-output or --probe "
                      "with --probe-reply";
    return fmt::format("printed {} {}", quote(output), advice);
}

}  // namespace

StdioWorker::StdioWorker(Host& host, Observer& observer, Settings settings)
    : Worker(host, observer, std::move(settings)),
      input_(host.loop, [this](io::Readiness) { write_request(); }),
      output_(host.loop, [this](io::Readiness) { read_output(); }),
      write_soon_(host.loop, [this] { write_request(); }),
      timeout_(host.loop, [this] { on_timeout(); }),
      closed_timer_(host.loop, [this] {
          if (!dying())
              condemn(Reason::closed_stream, fmt::format("closed its {}", closed_stream_));
      }) {}

// ---- Start and end

Outcome StdioWorker::prepare(Launch& launch) {
    auto input = make_input_pipe();
    auto output = settings().pty ? make_output_terminal() : make_output_pipe();
    if (!input) return input.problem();
    if (!output) return output.problem();
    launch.input = std::move(input->reader);
    launch.output = std::move(output->writer);
    input_.open(std::move(input->writer));
    output_.open(std::move(output->reader));
    output_.want({.read = true});
    return {};
}

void StdioWorker::confirm_ready() {
    if (settings().ready_output) {
        drain();
        banner_.finish([this](std::string_view line) { log_line(line); });
    }
    if (!settings().probe) return become_ready();
    send(*settings().probe, forever, Purpose::probe);
}

void StdioWorker::hang_up() {
    exchange_.reset();
    timeout_.cancel();
    input_.close();
    output_.want({.read = true});  // So that last words do not block it.
}

void StdioWorker::conclude(const Exit& exit, Fault& fault) {
    // The exit can be seen before the last output. If that completes a reply, the pool may hand
    // this worker its next request at once, which is then given back below.
    drain();
    if (relayed_ && exit.clean()) fault.reason = Reason::spent;
    if (exchange_ && exchange_->begun && settings().one_shot()) {
        return conclude_one_shot(exit, fault);
    }
    const bool calling = exchange_ && exchange_->purpose == Purpose::call;
    const bool no_reader = (io::poll_now(input_.fd(), 0) & POLLERR) != 0;
    if (!relayed_ && (!calling || !exchange_->begun || (no_reader && nothing_was_read()))) {
        give_back_request(fault);
    }
}

void StdioWorker::conclude_one_shot(const Exit& exit, Fault& fault) {
    if (exit.signal != 0) return;
    fault.reason = Reason::spent;
    if (exit.clean()) return finish(exchange_->reply.take());
    exchange_.reset();
    note_reply();
    const std::string said = diagnostics_.silent() ? "" : "; stderr: " + diagnostics_.tail();
    observer_.on_reply(Problem{fmt::format("worker {} {}{}", pid(), exit.describe(), said)});
}

void StdioWorker::give_back_request(Fault& fault) {
    fault.untouched = true;
    fault.unused = !has_replied();
    if (exchange_) fault.request = std::move(exchange_->request).unwrap();
    exchange_.reset();
}

std::optional<Streams> StdioWorker::connect() {
    // If it has just died, the connection is better off with another worker.
    if (dying() || was_just_killed()) return std::nullopt;
    relayed_ = true;
    return Streams{input_.release(), output_.release()};
}

// ---- Requests

Time StdioWorker::send(std::string request, Duration timeout, Purpose purpose) {
    invariant(!exchange_, "a worker has one request at a time");
    const protocol::Framing& framing = settings().framing;
    last_nonce_ = std::exchange(nonce_, framing.has_nonce() ? fresh_nonce() : "");
    exchange_.emplace(
        Exchange{{framing, std::move(request), nonce_}, {framing, nonce_}, purpose, timeout});
    last_sent_at_ = std::exchange(sent_at_, io::now());
    timeout_.set(sent_at_ + timeout);
    // After this turn's events, so that stray output or a death that has already happened is seen
    // while the request can still go to another worker.
    write_soon_.schedule();
    return sent_at_;
}

void StdioWorker::abandon() {
    const Time deadline = io::now() + settings().drain_timeout;
    if (!exchange_ || deadline >= timeout_.due()) return;
    exchange_->abandoned = true;
    timeout_.set(deadline);
}

void StdioWorker::write_request() {
    if (exchange_ && output_waits_ && !settings().one_shot()) drain();
    if (!exchange_ || dying() || closed_stream_ != nullptr) return input_.want({});
    if (!exchange_->begun && was_just_killed()) return on_closed("stdin");
    // Until the worker has shown that it works, what it said may explain a failed start.
    const bool works = has_replied() || (settings().rules.traits.announces && !warming_up());
    if (!exchange_->begun && works) diagnostics_.forget();
    const std::string_view rest = exchange_->request.bytes().substr(exchange_->written);
    const io::Transfer transfer = io::write_some(input_.fd(), rest);
    exchange_->written += transfer.count;
    exchange_->begun = exchange_->begun || !transfer.ended;
    const bool more = !transfer.ended && transfer.count < rest.size();
    input_.want({.write = more});
    output_.want({.read = true});
    // A one-shot worker is free to stop reading once it has seen enough.
    if (!more && settings().one_shot() && exchange_->begun) return input_.close();
    if (transfer.ended) return on_closed("stdin");
    if (!more && quick_reads_.worth_trying()) quick_reads_.record(read_output());
}

bool StdioWorker::nothing_was_read() const {
    return unread_bytes(input_.fd()) == exchange_->written;
}

// Asking costs a system call, so it is left out while two calls fit in a millisecond. A worker as
// quick as that has mostly read on before it can be caught.
bool StdioWorker::answered_without_reading() const {
    return (!has_replied() || io::now() - last_sent_at_ > 1ms) && nothing_was_read();
}

// ---- Output

// False if there was nothing to read.
bool StdioWorker::read_output() {
    if (!output_) return false;
    if (keeps_early_output()) {
        output_waits_ = true;
        output_.want({});
        return false;
    }
    output_waits_ = false;
    const io::Chunk chunk(output_.fd());
    if (chunk.ended) {
        output_.close();
        if (!settings().one_shot()) on_closed("stdout");
    }
    if (chunk.count == 0 || stopping()) return false;

    if (exchange_ && exchange_->begun) {
        warming_up() ? take_probe_answer(chunk.bytes()) : take_reply(chunk.bytes());
    } else if (warming_up() && settings().rules.traits.announces) {
        take_banner(chunk.bytes());
    } else {
        take_stray(chunk.bytes());
    }
    return true;
}

// What a worker prints before its only use cannot reach the wrong caller, so it is kept for that.
bool StdioWorker::keeps_early_output() const {
    if (has_replied() || dying() || (warming_up() && settings().rules.traits.announces)) {
        return false;
    }
    if (settings().one_shot()) return !exchange_ || !exchange_->begun;
    return settings().gateway && !exchange_;
}

// Never up to the end of the stream: something that left the group may hold it open.
void StdioWorker::drain() {
    for (int i = 0; i < reads_to_drain && read_output(); ++i) {
    }
}

void StdioWorker::take_banner(std::string_view bytes) {
    diagnostics_.remember(bytes);
    banner_.feed(bytes, [this](std::string_view line) { log_line(line); });
}

void StdioWorker::take_probe_answer(std::string_view bytes) {
    const std::optional<Regex>& expected = settings().probe_reply;
    while (!bytes.empty()) {
        const Step step = exchange_->reply.feed(bytes);
        if (step == Step::more) return;
        const std::string answer = exchange_->reply.take();
        if (step == Step::too_large) {
            return report(
                {.reason = Reason::probe_failed,
                 .detail = "answered --probe with more than --max-reply: " + quote(answer),
                 .unused = true});
        }
        const bool last = expected ? expected->matches(answer) : bytes.empty();
        const bool answered =
            last && !nothing_was_read() && exchange_->written == exchange_->request.bytes().size();
        // Before a marker, a banner arrives as the first lines of the answer.
        const std::size_t own_line = answered ? chomp(answer).rfind('\n') + 1 : answer.size();
        if (own_line > 0) take_banner(answer.substr(0, own_line).append("\n"));
        if (!answered) continue;
        exchange_.reset();
        take_banner(bytes);
        return become_ready();
    }
}

void StdioWorker::take_stray(std::string_view bytes) {
    if (dying() && !has_replied()) return take_banner(bytes);  // Its exit is the better story.
    Fault fault{Reason::stray_output, stray_complaint(bytes, has_replied())};
    give_back_request(fault);
    report(std::move(fault));
}

void StdioWorker::take_reply(std::string_view bytes) {
    const Step step = exchange_->reply.feed(bytes);
    if (step == Step::more) return;
    const std::string& reply = exchange_->reply.bytes();
    if (step == Step::too_large) {
        const bool bad_prefix = settings().framing.kind == protocol::Framing::Kind::length;
        return report({Reason::bad_reply,
                       fmt::format("{} more than --max-reply {}: {}",
                                   bad_prefix ? "announced a reply of" : "replied with",
                                   format_size(settings().framing.max_reply),
                                   quote(bad_prefix ? reply + std::string(bytes) : reply))});
    }
    // Taken for a reply, a banner or stray line would shift every later one to the wrong caller.
    if (answered_without_reading()) {
        output_.close();
        return condemn(Reason::stray_output, stray_complaint(reply, has_replied()));
    }
    if (exchange_->written < exchange_->request.bytes().size()) {
        return report({Reason::bad_reply, "replied before it had the whole request"});
    }
    if (!last_nonce_.empty() && contains(reply, last_nonce_)) {
        return report({Reason::bad_reply, "gave more than one reply to the request before"});
    }
    if (!bytes.empty()) {
        return report({Reason::bad_reply,
                       fmt::format("gave more than one reply: {} came after {}; for replies of "
                                   "many lines, give --until or --until-line",
                                   quote(bytes), quote(reply))});
    }
    finish(exchange_->reply.take());
}

void StdioWorker::finish(std::string reply) {
    const Purpose purpose = exchange_->purpose;
    exchange_.reset();
    timeout_.cancel();
    note_reply();
    const std::optional<Regex>& expected = settings().probe_reply;
    if (purpose == Purpose::probe && expected && !expected->matches(reply)) {
        return report({Reason::probe_failed, "answered --probe with " + quote(reply)});
    }
    if (settings().stderr_use == config::Stderr::fail) {
        diagnostics_.drain();
        if (purpose == Purpose::call && !diagnostics_.silent()) {
            return observer_.on_reply(
                Problem{fmt::format("worker {} wrote to stderr: {}", pid(), diagnostics_.tail())});
        }
    }
    observer_.on_reply(std::move(reply));
}

// ---- Trouble

void StdioWorker::on_timeout() {
    const Time overdue = sent_at_;
    drain();  // The supervisor may have been the one that stalled, and the next call may now begin.
    if (!exchange_ || sent_at_ != overdue || dying() || closed_stream_ != nullptr) return;
    if (exchange_->abandoned) {
        return report({Reason::drain_timeout, "was still busy after its client had left"});
    }
    const Purpose purpose = exchange_->purpose;
    const char* awaited = purpose == Purpose::call    ? "reply"
                          : purpose == Purpose::probe ? "answer --probe"
                                                      : "answer --reset";
    report_silence(
        {purpose == Purpose::probe ? Reason::probe_failed : Reason::call_timeout,
         fmt::format("did not {} within {}", awaited, format_duration(exchange_->timeout))});
}

void StdioWorker::on_closed(const char* stream) {
    if (closed_stream_ != nullptr) return;
    closed_stream_ = stream;
    closed_timer_.set_after(time_to_exit);
}

std::string StdioWorker::silence_hint() const {
    if (has_replied() || dying() || settings().one_shot()) return {};
    if (awaits_ready_output()) {
        return "it is waiting for input, but no line has matched --ready-output; if it buffers its "
               "output, make it flush or give --pty";
    }
    if (!exchange_ || !exchange_->begun) return {};
    std::string advice = "it may be buffering its output, so make it flush or give --pty";
    if (const std::string& part = exchange_->reply.bytes(); !part.empty()) {
        advice = quote(part) + " lacks the end that --framing, --until or --until-line asks for";
    } else if (settings().pty) {
        advice = "it may be buffering its input, or print nothing for this request";
    }
    return "it is waiting for more input, but has not finished a reply; " + advice;
}

}  // namespace procpool::worker
