#include "worker/stdio_worker.hpp"

#include <fmt/format.h>

#include "base/invariant.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "worker/loop_worker.hpp"
#include "worker/one_shot_worker.hpp"
#include "worker/tagged_worker.hpp"

namespace procpool::worker {
namespace {

// A stream mostly closes because the worker is exiting, and its status says more than that.
constexpr Duration time_to_exit = 250ms;
// A worker that took longer to read its first request was still loading.
constexpr Duration time_to_wake = 20ms;

Failure with_hint(Failure failure, const sandbox::Confinement& confinement) {
    if (failure.code != Code::failed) return failure;
    const std::string hint =
        sandbox::hint_for(&confinement, failure.summary + failure.details + failure.output);
    if (!hint.empty()) failure.summary += "; " + hint;
    return failure;
}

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
                                        std::make_unique<ProcWatcher>(host.surveys));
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
    send({}, {*settings().probe, forever}, io::now(), Purpose::probe);
}

Duration StdioWorker::hang_up(bool healthy) {
    const bool may_finish = healthy && calls_.empty() && !relayed_;
    discard();
    calls_.clear();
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

CallNumber StdioWorker::send(Owner owner, Request request, Time now, Purpose purpose) {
    invariant(shared() || calls_.empty() || calls_.first().number >= first_new_,
              "a worker that is not shared has one batch at a time");
    if (settings().sandbox && request.timeout > settings().call_timeout) request.timeout.reset();
    if (calls_.empty()) {
        abandoned_at_ = forever;
        due_since_ = sent_at_ = now;
    }
    // After this turn's events, so that stray output or a death that has already happened is seen
    // while the request can still go to another worker.
    begin_soon_.schedule();
    return calls_.add(owner, purpose, std::move(request)).number;
}

void StdioWorker::begin_new_calls() {
    const CallNumber first = std::exchange(first_new_, calls_.next_number());
    if (calls_.empty() || dying()) return;
    // When a caller's timeout passes, we send the worker `cancel`. A worker that has no such
    // message is killed, unless it is running other calls.
    if (cancels() || calls_.size() > 1) {
        calls_.each(
            [this](Call& call) {
                call.own_limit = call.request.timeout;
                if (shared()) call.own_limit = call.own_limit.value_or(settings().call_timeout);
                if (!call.own_limit || call.abandoned) return;
                calls_.set_deadline(call, io::now() + *call.own_limit);
            },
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

void StdioWorker::enqueue(Call& call, std::string_view before, std::string_view after) {
    // Until the worker has shown that it works, what it said may explain a failed start.
    if (!calls_.first().sent() && !warming_up() && !awaits_first_read())
        diagnostics_.forget(!has_replied());
    Outgoing& outgoing = channel_.outgoing();
    call.start = outgoing.end();
    outgoing.add(before);
    outgoing.lend(call.request.bytes);
    outgoing.add(after);
    call.end = outgoing.end();
}

void StdioWorker::abandon(CallNumber number) {
    Call* call = calls_.find(number);
    if (call == nullptr || call->abandoned || dying()) return;
    calls_.abandon(*call);
    calls_.set_deadline(*call, shared() ? io::now() + drain_timeout() : forever);
    call->sent() ? tell(*call, Notice::cancel) : drop_soon_.schedule();
    if (std::exchange(paused_, false)) channel_.listen();
    if (calls_.all_abandoned()) abandoned_at_ = io::now();
    set_timeout();
}

// A request that nobody wants need not run, if the worker has yet to be ready for it.
void StdioWorker::drop_unsent_calls() {
    if (calls_.empty() || calls_.first().sent() || !calls_.all_abandoned() || dying()) return;
    std::vector<Owner> owners;
    calls_.each([&](const Call& call) { owners.push_back(call.owner); });
    calls_.clear();
    stop_waiting();
    timeout_.cancel();
    for (const Owner owner : owners) observer_.on_dropped(owner);
}

void StdioWorker::hurry() {
    abandoned_at_ = std::min(abandoned_at_, io::now());
    set_timeout();
}

void StdioWorker::pause(CallNumber number, bool paused) {
    Call* call = calls_.find(number);
    if (call == nullptr || call->abandoned || dying()) return;
    if (std::exchange(call->paused, paused) == paused) return;
    if (call->own_limit && settings().times_each_part)
        calls_.set_deadline(*call, paused ? forever : io::now() + *call->own_limit);
    call->overrun = 0;
    if (!shared()) {
        paused_ = paused;
        if (!paused) channel_.listen();
    } else if (call->sent()) {
        tell(*call, paused ? Notice::pause : Notice::resume);
    }
    if (settings().times_each_part) note_progress();
}

void StdioWorker::pass_part(Call& call, std::string part) {
    if (call.abandoned) return;
    if (settings().times_each_part) {
        if (call.own_limit && !call.paused) calls_.set_deadline(call, io::now() + *call.own_limit);
        note_progress();
    }
    observer_.on_part(call.owner, std::move(part));
}

void StdioWorker::pass_answer(Call& call, Answer answer) {
    note_reply();
    // What it printed comes by another pipe, and should be logged with the name of this call.
    if (calls_.size() == 1) diagnostics_.drain();
    if (!answer && settings().sandbox)
        answer = with_hint(answer.problem(), *settings().confinement);
    if (call.request.streams && answer && !answer->bytes.empty()) {
        observer_.on_part(call.owner, std::exchange(answer->bytes, {}));
        if (stopping()) return;
    }
    const Owner owner = call.owner;
    calls_.remove(call);
    if (std::exchange(paused_, false)) channel_.listen();
    if (calls_.empty()) {
        timeout_.suspend();
    } else if (!shared()) {
        if (calls_.all_abandoned()) abandoned_at_ = std::min(abandoned_at_, io::now());
        note_progress();
    }
    observer_.on_answer(owner, std::move(answer));
}

std::string_view StdioWorker::running_call() const {
    if (calls_.size() != 1 || !calls_.first().sent() || awaits_first_read()) return {};
    return calls_.first().request.id;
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
            .output = settings().rules.traits.batch == 1 && !shared() ? diagnostics_.tail() : ""};
}

// ---- Time limits

// Waiting for a call that was cancelled costs less than starting another worker.
Duration StdioWorker::drain_timeout() const {
    const Duration usual = settings().drain_timeout;
    return cancels() && !settings().drain_timeout_given ? std::max(usual, load_time()) : usual;
}

// How long the worker may take over it, before the worker itself is given up.
Duration StdioWorker::time_for(const Call& call) const {
    if (!call.own_limit) return call.request.timeout.value_or(settings().call_timeout);
    if (settings().sandbox) return settings().call_timeout;
    return std::max(settings().call_timeout, *call.own_limit + drain_timeout());
}

void StdioWorker::note_first_read() {
    if (!warming_up()) diagnostics_.forget(true);
    const Time now = io::now();
    if (now - sent_at_ > time_to_wake) note_loaded();
    if (!calls_.first().request.timeout) due_since_ = now;
    if (abandoned_at_ < forever) abandoned_at_ = now;
    set_timeout();
}

void StdioWorker::note_progress() {
    due_since_ = io::now();
    set_timeout();
}

void StdioWorker::set_timeout() {
    if (calls_.empty() || discarded_) return;
    // While the worker warms up, the start timer covers it.
    Time due = forever;
    if (awaits_first_read() && !warming_up()) {
        // --call-timeout runs only from the first read, but a caller's own limit runs already.
        const Call& call = calls_.first();
        due = sent_at_ + std::min(call.request.timeout ? time_for(call) : forever, time_to_load());
    } else if (!awaits_first_read() && !(paused_ && settings().times_each_part) && !shared()) {
        due = std::min(due_since_ + time_for(calls_.first()), abandoned_at_ + drain_timeout());
    }
    timeout_.set(std::min(due, calls_.next_deadline()));
}

void StdioWorker::on_timeout() {
    // The supervisor may have been the one that stalled, and the next call may now begin.
    take_last_signs();
    if (dying() || closing()) return;
    expire_calls();
    if (calls_.empty() || dying()) return;
    set_timeout();
    if (timeout_.due() <= io::now() && timeout_.due() < calls_.next_deadline()) expire_worker();
}

void StdioWorker::expire_calls() {
    for (const Time now = io::now(); calls_.next_deadline() <= now && !dying();) {
        Call& call = calls_.first_to_expire();
        calls_.set_deadline(call, forever);
        if (call.purpose == Purpose::probe) {
            fail(Reason::probe_failed, "did not answer --probe within " +
                                           format_duration(call.own_limit.value_or(forever)));
        } else if (call.abandoned) {
            observer_.on_stuck(call.owner);
        } else {
            give_up(call);
        }
    }
}

void StdioWorker::give_up(const Call& call) {
    Failure timed_out =
        failure("did not reply within " + format_duration(call.own_limit.value_or(forever)));
    timed_out.code = Code::call_timeout;
    observer_.on_given_up(call.owner, timed_out);
}

void StdioWorker::expire_worker() {
    Call& call = calls_.first();
    if (awaits_first_read() && call.request.timeout.value_or(forever) > time_to_load()) {
        discard();
        return condemn(Reason::start_timeout,
                       fmt::format("did not read its first request within {}, the longer of "
                                   "--start-timeout and --call-timeout",
                                   format_duration(time_to_load())));
    }
    // One that is given the call can see that it is cancelled, so it gets the chance to end it.
    if (takes_parameters() && !settings().sandbox && call.purpose == Purpose::call &&
        !call.own_limit && !call.abandoned && abandoned_at_ == forever) {
        call.own_limit = settings().call_timeout;
        call.overdue = true;
        return give_up(call);
    }
    if (!awaits_first_read() && !call.overdue && abandoned_at_ + drain_timeout() <= io::now()) {
        return fail(Reason::drain_timeout, "was still busy after its client had left");
    }
    const char* due = awaited() != nullptr             ? awaited()
                      : call.purpose == Purpose::call  ? "reply"
                      : call.purpose == Purpose::probe ? "answer --probe"
                                                       : "answer --reset";
    fail(call.purpose == Purpose::probe ? Reason::probe_failed : Reason::call_timeout,
         fmt::format("did not {} within {}", due,
                     format_duration(call.overdue ? settings().call_timeout : time_for(call))),
         silence_hint());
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
        if (call.start >= read) fault.unread.emplace_back(call.owner, std::move(call.request));
    });
    fault.never_served = !served;
    fault.connection_unaccepted = true;
    calls_.clear();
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
