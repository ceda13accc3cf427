#include "worker/speaking/loop_worker.hpp"

#include <fmt/format.h>

#include <climits>

#include "base/random.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "worker/launching/streams.hpp"
#include "worker/speaking/loop_advice.hpp"

namespace procpool::worker {

LoopWorker::LoopWorker(Host& host, Observer& observer, const Identity& identity,
                       std::unique_ptr<ReadWatch> read_watch)
    : StdioWorker(host, observer, identity),
      read_watch_(std::move(read_watch)),
      precedent_(identity.program->precedent()),
      gate_(settings().holds_replies(), precedent_),
      gate_wait_(host.loop, gate_, *read_watch_, std::bind_front(&LoopWorker::survey, this),
                 [this](bool opened) { on_gate(opened); }),
      gate_connection_(host.loop, [this] { await_gate_for_connection(); }),
      first_read_(host.loop, channel_, std::bind_front(&LoopWorker::on_first_signs, this)),
      buffering_(host.loop, std::bind_front(&LoopWorker::survey, this), [this] {
          if (const std::string hint = silence_hint(); !hint.empty()) observer_.on_hint(hint);
      }) {}

// ---- Start and end

Outcome LoopWorker::prepare(Launch& launch) {
    if (awaits_ready_output()) buffering_.begin();
    const Outcome opened = StdioWorker::prepare(launch);
    return opened ? first_read_.prepare() : opened;
}

void LoopWorker::confirm_ready() {
    buffering_.end();
    if (settings().ready_output) {
        channel_.drain();
        banner_.finish();
    }
    // So that a loop which must be refused is refused before anyone calls. Behind a gateway it may
    // never be called, and a template has been seen in its read.
    if (gate_.holds_replies() && !precedent_.seen_to_finish && !settings().gateway &&
        !settings().preload) {
        await_gate();
    }
    StdioWorker::confirm_ready();
}

void LoopWorker::take_last_signs() {
    first_read_.check();
    channel_.drain();
    // Replies that are held must not be lost because the supervisor stood still.
    if (gate_.output() == Gate::Output::surplus && !dying() &&
        gate_.on_look(read_watch_->look(), io::now()) == Gate::Step::open) {
        on_gate(true);
    }
}

void LoopWorker::conclude(const Exit& exit, Fault& fault) {
    first_read_.check();
    StdioWorker::conclude(exit, fault);
    banner_.finish();
    if (relayed()) return;
    const std::uint64_t read = channel_.read_at_most();
    std::size_t requests_read = 0;
    calls_.each([&](const Call& call) { requests_read += call.start < read ? 1 : 0; });
    if (!discarded() && !warming_up() && !collector_ &&
        gate_.believes(exit.clean(), requests_read)) {
        channel_.stop_writing();
        release_replies();
    }
    give_back_unread(fault);
}

// With its stdout closed, it has said all that it will. But it may be stuck in its last request, so
// in a batch a stray line could stand in for that reply.
void LoopWorker::on_lingering() {
    const bool said_all =
        gate_.output() == Gate::Output::surplus && channel_.fd(Channel::End::output) < 0;
    if (said_all && calls_.size() == 1 && !warming_up()) release_replies();
    StdioWorker::on_lingering();
}

void LoopWorker::discard() {
    gate_wait_.cancel();
    buffering_.end();
    first_read_.finish();
    StdioWorker::discard();
}

// ---- Requests

// A gateway's client checks no nonce, so it could get a late line of the last caller's.
std::optional<Streams> LoopWorker::connect() {
    const bool may_be_at_work =
        has_replied() && !gate_.holds_replies() && !settings().trust_replies;
    if (may_be_at_work && connection_ == Connection::none) {
        connection_ = Connection::at_gate;
        gate_connection_.schedule();
    }
    return connection_ == Connection::at_gate ? std::nullopt : StdioWorker::connect();
}

void LoopWorker::await_gate_for_connection() {
    if (dying()) return;
    gate_.on_connection();
    await_gate();
}

void LoopWorker::begin(CallNumber /*first*/) {
    channel_.listen();
    if (!gate_.is_open()) return await_gate();
    // A worker that was killed is not seen to wait, so only one that is not watched is asked.
    if (gate_.holds_replies() || is_fit_to_send()) send_requests();
}

// One that is never seen to wait still has half of its time for the request.
void LoopWorker::await_gate() { gate_wait_.begin(time_left() / 2); }

Duration LoopWorker::time_left() const {
    const Duration to_start = settings().rules.start_timeout;
    if (warming_up()) return started_at() + to_start - io::now();
    if (awaits_first_read()) return clock_.time_to_load();
    const auto own_limit = calls_.empty() ? std::nullopt : calls_.first().timeout;
    return std::min(own_limit.value_or(settings().call_timeout), to_start);
}

void LoopWorker::on_gate(bool opened) {
    // Between two calls a read is not worth its cost: a line that it misses fails the next call.
    if (opened && (gate_.output() != Gate::Output::stray || connection_ != Connection::none)) {
        channel_.drain();
    }
    gate_wait_.cancel();  // Only now, since what was drained may have begun another wait.
    if (dying() || closing()) return;
    if (!opened) return refuse();
    if (connection_ == Connection::at_gate) {
        connection_ = Connection::let_through;
    } else if (gate_.output() == Gate::Output::surplus) {
        release_replies();
        if (calls_.empty()) gate_.on_idle();
    } else if (has_begun_calls()) {  // The wait at its start can end just as a call comes.
        send_requests();
    }
}

void LoopWorker::refuse() {
    if (connection_ == Connection::at_gate) return condemn(Reason::spent, "has had calls");
    const bool has_served = gate_.output() != Gate::Output::banner && !warming_up();
    discard();
    condemn(has_served ? Reason::bad_reply : Reason::start_failed,
            loop_advice::why_refused(gate_.obstacle()), loop_advice::ways_out);
}

void LoopWorker::send_requests() {
    const protocol::Framing& framing = settings().framing;
    const bool has_nonce = framing.has_nonce();
    calls_.each([&](Call& call) {
        const std::string_view request = call.request;
        const std::string_view nonce =
            has_nonce ? nonces_.emplace_back(fresh_nonce()) : std::string_view();
        enqueue(call, framing.before(request), call.request, framing.after(nonce));
        if (settings().trust_replies && framing.may_split(request)) request_may_split_ = true;
    });
    const bool in_banner = awaits_first_read() && gate_.start() != Gate::Start::in_read;
    in_banner ? offer_first_request() : write_requests();
}

void LoopWorker::write_requests() {
    if (awaits_first_read()) {
        banner_.finish();
        first_read_.finish();
        note_first_read();
        buffering_.begin();
    }
    gate_.on_requests(calls_.size());
    channel_.listen();
    if (!channel_.outgoing().empty()) channel_.write();
}

// For a worker that was not seen in a read, whose banner may not be over. It gets one byte, and
// what it prints before it has read that is banner. But an event loop may take each read for a
// whole request, so it gets its whole line.
void LoopWorker::offer_first_request() {
    const protocol::Framing& framing = settings().framing;
    const bool whole = gate_.start() == Gate::Start::in_poll && !gate_.holds_replies();
    const bool one_line = framing.kind == protocol::Framing::Kind::line && framing.suffix.empty() &&
                          !settings().pty && calls_.size() == 1 && !warming_up() &&
                          channel_.outgoing().end() <= PIPE_BUF;
    if (whole && !one_line) return write_requests();
    first_byte_ = channel_.outgoing().next(1)[0][0];
    const auto offered = first_read_.offer(whole ? PIPE_BUF : 1);
    if (!offered) return condemn(Reason::start_failed, offered.problem().message);
    if (*offered == 0) on_closed(Channel::End::input);
}

void LoopWorker::on_first_signs(FirstRead::Signs signs) {
    std::string& output = signs.output;
    if (!signs.has_read) {
        if (signs.input_changed) on_closed(Channel::End::input);
        return take_banner(output);
    }
    const bool whole = channel_.outgoing().empty();
    // A terminal passes output on later than it was written, so there the order says less.
    if (signs.output_came_first || (settings().pty && !whole)) {
        drain_stream(channel_.fd(Channel::End::output), [&] {
            const std::size_t before = output.size();
            return (output += channel_.take(io::Chunk::capacity)).size() - before;
        });
        const auto echo = signs.output_came_first ? echo_in(output, first_byte_)
                                                  : output.size() - (output.rfind('\n') + 1);
        if (!output.empty() && (whole || !echo) && !dying()) return fail_for_banner(output);
        const std::size_t banner = output.size() - echo.value_or(0);
        take_banner(std::string_view(output).substr(0, banner));
        output.erase(0, banner);
    }
    reading_ahead_ = true;
    write_requests();
    reading_ahead_ = false;
    if (!output.empty()) on_output(output);
    channel_.listen();
}

void LoopWorker::fail_for_banner(std::string_view output) {
    fail(Reason::bad_reply,
         "printed " + quote(output) +
             " just as it got its first request, so its banner cannot be told from its reply",
         "give --ready-output, with the last line of the banner");
}

// ---- Output

std::size_t LoopWorker::appetite() const {
    if (first_read_.watching() || reading_ahead_ || paused()) return 0;
    // A gateway's client gets what the worker printed before it came. The banner of a fork ended
    // with its template's.
    const bool in_banner =
        warming_up() && settings().rules.traits.has_readiness_check && !settings().preload;
    if (settings().gateway && awaits_first_read() && calls_.empty() && !in_banner && !dying())
        return 0;
    // Matching each line takes time, and one turn of the loop has only so much.
    return settings().framing.last_line ? 16 * kibibyte : banner_.portion();
}

void LoopWorker::on_output(std::string_view bytes) {
    if (discarded()) return;
    switch (gate_.output()) {
        case Gate::Output::banner: return take_banner(bytes);
        case Gate::Output::reply:
            return warming_up() ? take_probe_answer(bytes) : take_replies(bytes);
        case Gate::Output::surplus: return warming_up() ? take_banner(bytes) : take_replies(bytes);
        case Gate::Output::stray:
            // The exit of one that never served explains more.
            if (dying() && !has_replied()) return take_banner(bytes);
            return fail_unbidden(
                "printed " + quote(bytes) +
                " when no reply was due; stdout is for replies, so send other output to stderr");
    }
}

void LoopWorker::take_banner(std::string_view bytes) {
    // It may explain a failed start. The first read forgets it, so `--stderr fail` never sees it.
    diagnostics_.remember(bytes);
    banner_.feed(bytes);
}

// Uses the bytes up to the end of the next reply.
std::optional<LoopWorker::Collected> LoopWorker::collect(std::string_view& bytes) {
    const std::string_view nonce = nonces_.empty() ? std::string_view() : nonces_.front();
    if (!collector_) collector_.emplace(settings().framing, nonce);
    collected_bytes_ += bytes.size();
    const auto step = collector_->feed(bytes);
    collected_bytes_ -= bytes.size();
    if (step == protocol::ReplyCollector::Step::more) return std::nullopt;
    const Reason reason = warming_up() ? Reason::probe_failed : Reason::bad_reply;
    if (step == protocol::ReplyCollector::Step::too_large) {
        fail(reason, collector_->explain_excess(bytes));
        return std::nullopt;
    }
    if (!last_nonce_.empty() && contains(collector_->bytes(), last_nonce_)) {
        fail(reason, "gave more than one reply to the request before");
        return std::nullopt;
    }
    auto complaint = collector_->failure();
    Collected reply{collector_->take(), std::move(complaint)};
    collector_.reset();
    return reply;
}

// Some workers print a banner only once they have read, or hold it in a buffer until then.
void LoopWorker::take_probe_answer(std::string_view bytes) {
    const std::optional<Regex>& expected = settings().probe_reply;
    while (!bytes.empty()) {
        const auto collected = collect(bytes);
        if (!collected) return;
        const std::string& answer = collected->bytes;
        const bool answered =
            channel_.outgoing().empty() && (expected ? expected->matches(answer) : bytes.empty());
        // Before a marker, a banner arrives as the first lines of the answer.
        const std::size_t own_line = answered ? chomp(answer).rfind('\n') + 1 : answer.size();
        if (own_line > 0) take_banner(answer.substr(0, own_line).append("\n"));
        if (!answered) continue;
        count_reply();
        take_banner(bytes);
        return gate_.holds_replies() ? await_gate() : release_replies();
    }
}

void LoopWorker::count_reply() {
    buffering_.end();
    if (!nonces_.empty()) {
        last_nonce_ = std::move(nonces_.front());
        nonces_.pop_front();
    }
    gate_.on_reply(std::exchange(collected_bytes_, 0));
}

void LoopWorker::take_replies(std::string_view bytes) {
    const std::size_t earlier = replies_.size();
    while (!bytes.empty() && gate_.output() == Gate::Output::reply) {
        auto reply = collect(bytes);
        if (!reply) break;
        replies_.push_back(std::move(*reply));
        count_reply();
    }
    const bool complete = gate_.output() == Gate::Output::surplus;
    if (discarded() || (!complete && replies_.size() == earlier)) return;
    if (!complete && gate_.holds_replies()) return note_progress();
    if (!is_sound(bytes)) return;
    if (!gate_.holds_replies()) return release_replies();
    if (replies_.size() > 1) note_progress();
    if (!dying()) await_gate();
}

// Whether the replies that have come can be what they seem, with `extra` after them.
bool LoopWorker::is_sound(std::string_view extra) {
    const std::string& reply = replies_.back().bytes;
    const Call& call = *calls_.find(calls_.first().number + replies_.size() - 1);
    if (settings().trust_replies && !has_replied() && channel_.read_so_far() <= call.start) {
        fail_for_banner(reply);
    } else if (channel_.outgoing().written() < call.end) {
        fail(Reason::bad_reply, "replied before it had the whole request");
    } else if (!extra.empty()) {
        fail(Reason::bad_reply,
             fmt::format("gave more than one reply: {} came after {}{}", quote(extra), quote(reply),
                         settings().framing.delimited()
                             ? "; for replies of many lines, give --until or --until-line"
                             : ""));
    } else if (auto complaint = probe_complaint(call, reply)) {
        note_reply();
        fail(Reason::probe_failed, std::move(*complaint));
    }
    return !discarded();
}

// The observer may send the next requests at the last reply, and stop the worker at any.
void LoopWorker::release_replies() {
    gate_.on_release();
    if (warming_up()) {
        forget_calls();
        return become_ready();
    }
    // It may have taken that request for two, and nothing would see the second reply in time.
    if (std::exchange(request_may_split_, false)) observer_.on_doubt(Reason::in_doubt);
    while (!replies_.empty() && !stopping()) {
        Collected reply = std::move(replies_.front());
        replies_.pop_front();
        Call& call = calls_.first();
        Answer answer = judge_output(std::move(reply.bytes), reply.complaint);
        // The reply is a stream's one part, even if it is empty.
        if (call.streams && answer && answer->bytes.empty()) pass_part(call, {});
        if (!stopping()) pass_answer(call, std::move(answer));
    }
}

// ---- Why it is silent

io::Background::Job LoopWorker::survey(ReadWatch::Done done) {
    // Nothing is written to one that does not wait, so no write would show this.
    if (gate_.output() == Gate::Output::stray && channel_.has_no_reader()) {
        on_closed(Channel::End::input);
    }
    return read_watch_->survey(
        pid(),
        {stream_name(channel_.fd(Channel::End::input)),
         stream_name(channel_.fd(Channel::End::output)), stream_name(diagnostics_.fd())},
        std::move(done));
}

const char* LoopWorker::awaited() const {
    if (gate_.output() == Gate::Output::surplus) return "go back to reading after its reply";
    return gate_.output() == Gate::Output::stray ? "go back to reading after its last call"
                                                 : nullptr;
}

std::string LoopWorker::silence_hint() const {
    if (gate_.output() == Gate::Output::surplus) return loop_advice::for_held_reply();
    if (dying() || !buffering_.waits()) return {};
    if (awaits_ready_output()) return loop_advice::for_missing_ready_output();
    std::optional<std::string_view> part;
    if (collector_) part = collector_->bytes();
    return loop_advice::for_missing_reply(part, settings().pty);
}

}  // namespace procpool::worker
