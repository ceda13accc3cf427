#include "lending/explain.hpp"

#include <fmt/format.h>

#include "base/units.hpp"

namespace procpool::lending {
namespace {

Failure unavailable(const Problem& why) {
    Failure failure = Failure::from(Code::unavailable, why);
    failure.discreet = "the pool's workers fail before they take a request; the log says why";
    return failure;
}

Code code_for(Reason reason) {
    switch (reason) {
        case Reason::call_timeout:
        case Reason::drain_timeout:
        case Reason::lease_timeout:
        case Reason::stop: return Code::call_timeout;
        case Reason::bad_reply:
        case Reason::stray_output: return Code::bad_reply;
        default: return Code::crashed;
    }
}

std::string about_worker(pid_t pid, const std::string& what_it_did) {
    return pid == 0 ? what_it_did : fmt::format("worker {} {}", pid, what_it_did);
}

}  // namespace

Failure explain_refusal(pool::Refusal refusal, const std::string& pool, const pool::Rules& rules,
                        const Records& records) {
    switch (refusal) {
        case pool::Refusal::full:
            return {Code::full,
                    fmt::format("all {} workers of pool {} are taken; wait, or try again",
                                rules.capacity(), pool)};
        case pool::Refusal::queue_full:
            return {Code::full,
                    fmt::format("the queue of pool {} is at --max-waiting {}; try again", pool,
                                rules.max_waiting)};
        case pool::Refusal::timeout:
            return {Code::wait_timeout,
                    fmt::format("no worker of pool {} came free in time; try again, wait longer, "
                                "or enlarge the pool",
                                pool)};
        case pool::Refusal::unavailable:
            return unavailable(records.start_error().within(
                fmt::format("pool {} cannot start its workers, and keeps trying", pool)));
        case pool::Refusal::unread:
            return unavailable(records.last_loss().within("no worker lived to read the request"));
        case pool::Refusal::stopping: break;
    }
    return {Code::stopping, fmt::format("pool {} is stopping; try again once it is back", pool)};
}

Problem describe_fault(pid_t pid, const worker::Fault& fault) {
    return {about_worker(pid, fault.detail) + (fault.advice.empty() ? "" : "; ") + fault.advice,
            fault.output};
}

std::string describe_discreetly(pid_t pid, const worker::Fault& fault) {
    switch (fault.reason) {
        case Reason::bad_reply:
        case Reason::stray_output:
            return "the worker's output was not one reply to this request; the log says more";
        case Reason::probe_failed: return about_worker(pid, "failed its probe; the log says more");
        default: return about_worker(pid, fault.detail);
    }
}

Failure explain_loss(pid_t pid, const worker::Fault& fault) {
    Failure failure = Failure::from(code_for(fault.reason), describe_fault(pid, fault));
    failure.discreet = describe_discreetly(pid, fault);
    failure.death = {std::string(name(fault.reason)), fault.signal, fault.exit_status};
    return failure;
}

Failure with_sandbox_hint(Failure failure, const config::PoolSettings& settings) {
    if (!settings.sandbox || failure.code != Code::failed) return failure;
    const std::string hint = sandbox::hint_for(settings.confinement.get(),
                                               failure.summary + failure.details + failure.output);
    if (!hint.empty()) failure.summary += "; " + hint;
    return failure;
}

std::string explain_retirement(Reason reason, const config::PoolSettings& settings, bool in_use) {
    switch (reason) {
        case Reason::overflow: return "was no longer needed";
        case Reason::spent: return "has had its one use";
        case Reason::max_uses: return "reached its share of --max-uses";
        case Reason::max_age: return "passed --max-age";
        case Reason::max_memory:
            return "grew past --max-memory " + format_size(settings.rules.traits.max_memory);
        case Reason::reload: return "was replaced by a reload";
        case Reason::stop:
            return in_use ? "was ended by a stop, when --shutdown-timeout had passed"
                          : "was stopped with its pool";
        case Reason::requested: return "was retired by the operator";
        case Reason::call_timeout:
            if (!settings.worker_socket && !settings.gateway) return "timed out under a lease";
            return "had a connection that was silent for " + format_duration(settings.call_timeout);
        case Reason::lease_timeout:
            return "was held past --lease-timeout " + format_duration(settings.rules.lease_timeout);
        case Reason::drain_timeout:
            return settings.rules.traits.shared() && in_use
                       ? "still had callers, but was the oldest of too many retired workers"
                       : "was still busy after its client had left";
        case Reason::holder_died: return "was not checked in before its holder left";
        case Reason::holder_failed: return "was checked in with FAIL";
        case Reason::closed_stream: return "can no longer be reached at its address";
        case Reason::in_doubt:
            return "had a request with a line break other than LF, and may answer it twice";
        default: return std::string(name(reason));
    }
}

Outcome explain_reload(pool::Reloaded::Verdict verdict, const Problem& start_error) {
    using Verdict = pool::Reloaded::Verdict;
    switch (verdict) {
        case Verdict::start_failed:
            return start_error.within(
                "a new worker failed to start, so the old workers keep serving");
        case Verdict::no_room:
            return Problem{"every worker is held, so there is no room to try a new one"};
        case Verdict::stopped: return Problem{"it was stopped"};
        case Verdict::done: break;
    }
    return {};
}

}  // namespace procpool::lending
