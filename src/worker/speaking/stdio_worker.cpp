#include "worker/speaking/stdio_worker.hpp"

#include <fmt/format.h>

#include "base/invariant.hpp"
#include "base/text.hpp"
#include "worker/speaking/loop_worker.hpp"
#include "worker/speaking/one_shot_worker.hpp"
#include "worker/speaking/tagged_worker.hpp"

namespace procpool::worker {
namespace {

// A stream mostly closes because the worker is exiting, and its status says more than that.
constexpr Duration time_to_exit = 250ms;

}  // namespace

std::unique_ptr<StdioWorker> StdioWorker::make(Host& host, Observer& observer, Identity identity) {
    const config::PoolSettings& settings = identity.program->settings();
    if (settings.framing.tagged()) {
        return std::make_unique<TaggedWorker>(host, observer, std::move(identity));
    }
    if (settings.one_shot()) {
        return std::make_unique<OneShotWorker>(host, observer, std::move(identity));
    }
    return std::make_unique<LoopWorker>(host, observer, identity,
                                        std::make_unique<ProcReadWatch>(host.surveys));
}

StdioWorker::StdioWorker(Host& host, Observer& observer, Identity identity)
    : Worker(host, observer, std::move(identity)),
      channel_(host.loop, *this),
      begin_soon_(host.loop, [this] { begin_new_calls(); }),
      drop_soon_(host.loop, [this] { drop_unsent_calls(); }),
      timeout_(host.loop, [this] { on_timeout(); }),
      closed_timer_(host.loop, [this] {
          if (!dying()) on_lingering();
      }) {}

// ---- Start and end

void StdioWorker::confirm_ready() {
    if (!settings().probe) return become_ready();
    send_chore(Purpose::probe, *settings().probe, forever);  // --start-timeout covers it.
}

Duration StdioWorker::hang_up(bool healthy) {
    const bool may_finish = healthy && calls_.empty() && !relayed_;
    discard();
    forget_calls();
    if (!channel_.cut_short()) channel_.close_input();
    channel_.listen();  // So that last words do not block it.
    return may_finish ? settings().exit_timeout : Duration::zero();
}

void StdioWorker::discard() {
    discarded_ = true;
    paused_ = false;
    timeout_.cancel();
    channel_.stop_writing();
}

void StdioWorker::conclude(const Exit& exit, Fault& fault) {
    if (relayed_) {
        if (exit.clean()) fault.reason = Reason::spent;
        return;
    }
    paused_ = false;
    // The exit can be seen before the last output. If that completes a reply, the pool may hand
    // this worker its next request at once, which is then given back.
    channel_.drain();
}

std::optional<Streams> StdioWorker::connect() {
    // If it has just died, the connection is better off with another worker.
    if (dying() || was_just_killed()) return std::nullopt;
    relayed_ = true;
    discard();
    return channel_.release();
}

// ---- Calls

void StdioWorker::send(std::shared_ptr<Call> call, Time now) {
    invariant(shared() || answers_in_turn() || !has_begun_calls(),
              "a worker that is not shared has one batch at a time");
    if (calls_.empty()) clock_.begin(now);
    if (cancels()) clock_.lengthen_drain(load_time());
    calls_.add(std::move(call));
    // After this turn's events, so that stray output or a death that has already happened is seen
    // while the request can still go to another worker.
    begin_soon_.schedule();
}

void StdioWorker::send_chore(Purpose purpose, std::string_view request,
                             std::optional<Duration> timeout) {
    auto call = std::make_shared<Call>();
    call->purpose = purpose;
    call->request = request;
    call->timeout = timeout;
    send(std::move(call), io::now());
}

void StdioWorker::begin_new_calls() {
    const CallNumber first = std::exchange(first_new_, calls_.next_number());
    if (calls_.empty() || dying()) return;
    // When a caller's timeout passes, we send the worker `cancel`. A worker that has no such
    // message is killed, unless it is running other calls.
    if (answers_in_turn()) {
        Call& lead = calls_.first();
        if (lead.timeout && !lead.own_limit) clock_.start_own_limit(lead, io::now());
    } else if (cancels() || calls_.size() > 1) {
        calls_.each([this, now = io::now()](Call& call) { clock_.start_own_limit(call, now); },
                    first);
    }
    set_timeout();
    if (!closing()) begin(first);
}

bool StdioWorker::is_fit_to_send() {
    if (!was_just_killed()) return true;
    on_closed(Channel::End::input);
    return false;
}

void StdioWorker::enqueue(Call& call, std::string_view before, std::string_view request,
                          std::string_view after) {
    invariant(!call.sent(), "a worker gets a request once");
    // Until the worker has shown that it works, what it said may explain a failed start.
    if (!calls_.first().sent() && !warming_up() && !awaits_first_read())
        diagnostics_.forget(!has_replied());
    Outgoing& outgoing = channel_.outgoing();
    call.start = outgoing.end();
    outgoing.add(before);
    // A call that is sent ahead may go elsewhere, and end, before these bytes are written.
    call.ahead ? outgoing.add(request) : outgoing.lend(request);
    outgoing.add(after);
    call.end = outgoing.end();
}

bool StdioWorker::is_running(const Call& call) const {
    return calls_.find(call.number) == &call && !call.abandoned && !dying();
}

void StdioWorker::abandon(Call& call) {
    if (!is_running(call)) return;
    calls_.abandon(call);
    clock_.note_abandoned(call, io::now());
    if (call.ahead || calls_.size() > 1) recall();
    call.sent() ? tell(call, Notice::cancel) : drop_soon_.schedule();
    if (std::exchange(paused_, false)) channel_.listen();
    set_timeout();
}

// A request that nobody wants need not run, if the worker has yet to be ready for it.
void StdioWorker::drop_unsent_calls() {
    if (calls_.empty() || calls_.first().sent() || !calls_.all_abandoned() || dying()) return;
    std::vector<std::shared_ptr<Call>> dropped;
    while (!calls_.empty()) dropped.push_back(calls_.remove(calls_.first()));
    clock_.forget_all();
    stop_waiting();
    timeout_.cancel();
    for (const auto& call : dropped) {
        if (call->listener != nullptr) call->listener->on_dropped();
    }
}

void StdioWorker::hand_back(std::size_t kept) {
    std::vector<std::shared_ptr<Call>> calls(calls_.size() - std::min(kept, calls_.size()));
    if (calls.empty()) return;
    for (auto place = calls.rbegin(); place != calls.rend(); ++place) {
        clock_.forget(calls_.last());
        *place = calls_.remove(calls_.last());
    }
    if (calls_.all_abandoned()) clock_.begin_drain(io::now());
    calls_.empty() ? timeout_.suspend() : set_timeout();
    if (!calls_.empty() && !calls_.first().sent()) drop_soon_.schedule();
    observer_.on_handed_back(calls);
}

void StdioWorker::forget_calls() {
    calls_.clear();
    clock_.forget_all();
}

void StdioWorker::hurry() {
    clock_.begin_drain(io::now());
    set_timeout();
}

void StdioWorker::pause(Call& call, bool paused) {
    if (!is_running(call) || std::exchange(call.paused, paused) == paused) return;
    call.overrun = 0;
    if (!shared()) {
        paused_ = paused;
        if (!paused) channel_.listen();
    } else if (call.sent()) {
        tell(call, paused ? Notice::pause : Notice::resume);
    }
    note_stream_progress(call);
}

void StdioWorker::pass_part(Call& call, std::string part) {
    if (call.abandoned || call.listener == nullptr) return;
    note_stream_progress(call);
    call.listener->on_part(std::move(part));
}

void StdioWorker::pass_answer(Call& call, Answer answer) {
    note_reply();
    // What it printed comes by another pipe, and should be logged with the name of this call.
    if (answers_in_turn()) {
        diagnostics_.finish_line();
    } else if (calls_.size() == 1) {
        diagnostics_.drain();
    }
    if (call.streams && answer && !answer->bytes.empty()) {
        pass_part(call, std::exchange(answer->bytes, {}));
        if (stopping()) return;
    }
    clock_.forget(call);
    const auto answered = calls_.remove(call);
    if (std::exchange(paused_, false)) channel_.listen();
    if (calls_.empty()) {
        timeout_.suspend();
    } else if (answers_in_turn()) {
        begin_next_in_turn();
    } else if (!shared()) {
        if (calls_.all_abandoned()) clock_.begin_drain(io::now());
        note_progress();
    }
    if (answered->purpose != Purpose::call) return observer_.on_tended();
    if (answered->listener != nullptr) answered->listener->on_answer(std::move(answer));
}

void StdioWorker::begin_next_in_turn() {
    Call& lead = calls_.first();
    const Time now = io::now();
    diagnostics_.clear_tail();
    clock_.begin(now);
    if (lead.abandoned) clock_.begin_drain(now);
    if (lead.timeout) clock_.start_own_limit(lead, now);
    set_timeout();
    if (lead.listener != nullptr) lead.listener->on_begun(now);
}

std::string_view StdioWorker::running_call() const {
    if (calls_.empty() || (calls_.size() > 1 && !answers_in_turn()) || !calls_.first().sent() ||
        awaits_first_read())
        return {};
    return calls_.first().id;
}

std::optional<std::string> StdioWorker::probe_complaint(const Call& call,
                                                        std::string_view reply) const {
    const std::optional<Regex>& expected = settings().probe_reply;
    if (call.purpose != Purpose::probe || !expected || expected->matches(reply))
        return std::nullopt;
    return "answered --probe with " + quote(reply);
}

Answer StdioWorker::judge_output(std::string reply, const std::optional<std::string>& complaint) {
    if (complaint) return failure(*complaint);
    if (settings().stderr_use == config::Stderr::fail) {
        diagnostics_.drain();
        if (!diagnostics_.silent()) return failure("wrote to stderr, which --stderr fail forbids");
    }
    return Reply{std::move(reply)};
}

Failure StdioWorker::failure(const std::string& what_it_did) {
    diagnostics_.drain();
    return {.code = Code::failed,
            .summary = fmt::format("worker {} {}", pid(), what_it_did),
            // Among several calls, there is no telling whose it is.
            .output = answers_in_turn() || (settings().rules.traits.batch == 1 && !shared())
                          ? diagnostics_.tail()
                          : ""};
}

// ---- Trouble

void StdioWorker::fail(Reason reason, std::string detail, std::string advice) {
    Fault fault{reason, std::move(detail), warming_up(), std::move(advice)};
    fault.call_id = running_call();
    discard();
    // What it has not read can go to another worker, once it can read no more.
    if (calls_.size() > 1) return condemn(reason, fault.detail, fault.advice);
    report(std::move(fault));
}

void StdioWorker::fail_unbidden(std::string detail) {
    Fault fault{Reason::stray_output, std::move(detail)};
    discard();
    if (!calls_.empty() && calls_.first().sent()) return condemn(fault.reason, fault.detail);
    give_back_unread(fault);
    report(std::move(fault));
}

void StdioWorker::give_back_unread(Fault& fault) {
    const std::uint64_t read = channel_.read_at_most();
    bool served = has_replied();
    if (!calls_.empty() && calls_.first().start < read) fault.call_id = running_call();
    discard();
    calls_.each([&](Call& call) {
        if (call.purpose != Purpose::call) return;
        served = served || call.start < read;
        call.unread = call.unread || call.start >= read;
    });
    fault.never_served = !served;
    fault.connection_unaccepted = true;
    forget_calls();
}

void StdioWorker::on_closed(Channel::End end) {
    if (closed_) return;
    closed_ = end;
    closed_timer_.set_after(time_to_exit);
}

void StdioWorker::on_lingering() {
    condemn(Reason::closed_stream,
            closed_ == Channel::End::input ? "closed its stdin" : "closed its stdout");
}

}  // namespace procpool::worker
