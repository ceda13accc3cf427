#include "lending/records.hpp"

#include <fmt/format.h>

#include "base/units.hpp"
#include "lending/explain.hpp"

namespace procpool::lending {
namespace {

io::Level severity(const pool::Retire& retire) {
    const Reason reason = retire.reason;
    if (retire.failed_start) return io::Level::error;
    if (reason == Reason::spent || reason == Reason::stop) return io::Level::debug;
    const bool harmless =
        is_routine(reason) || reason == Reason::exited || reason == Reason::holder_failed;
    return harmless ? io::Level::info : io::Level::warn;
}

}  // namespace

void Records::started(pid_t pid) {
    ++stats_.starts;
    log(io::Level::debug, "start", pid);
}

void Records::retired(const pool::Retire& retire, pid_t pid, const worker::Fault& fault) {
    const io::Level level = severity(retire);
    stats_.count(retire.reason);
    if (!is_routine(retire.reason)) last_loss_ = describe_fault(pid, fault);
    if (level == io::Level::warn || level == io::Level::error) {
        last_error_ = describe_fault(pid, fault);
        discreet_last_error_ = describe_discreetly(pid, fault);
    }
    if (retire.failed_start) ++stats_.failed_starts;
    if (retire.failed_start || retire.fails_reload) start_error_ = describe_fault(pid, fault);
    if (log_.avoids_repeats() && client_reports(retire, fault)) return;
    log_.event({.level = level,
                .event = "retire",
                .pool = pool_,
                .pid = pid,
                .reason = name(retire.reason),
                .message = one_line(describe_fault(0, fault)),
                .id = fault.call_id});
}

// Whether the client learns of this retirement from a call's error.
bool Records::client_reports(const pool::Retire& retire, const worker::Fault& fault) const {
    // Once the program has worked, other workers may take all calls, so that none of them fails.
    if (retire.failed_start) return !has_replied_;
    switch (retire.reason) {
        case Reason::crashed:
        case Reason::call_timeout:
        case Reason::bad_reply:
        case Reason::stray_output:
        case Reason::closed_stream: return true;
        default: return !fault.call_id.empty();
    }
}

void Records::replied(const Trace& call) {
    has_replied_ = true;
    if (log_.wants_good_calls()) log_call(io::Level::info, call, {}, {.code = "OK"});
}

void Records::failed(const Trace& call, const Failure& failure) {
    if (!admits(call, refused_calls_, "calls were refused")) return;
    const bool wanted = failure.code == Code::rejected || failure.code == Code::cancelled;
    log_call(wanted ? io::Level::info : io::Level::error, call, failure.summary,
             {.code = name(failure.code), .details = failure.details, .output = failure.output});
}

void Records::caller_left(const Trace& call) {
    if (!admits(call, left_waiters_, "callers left the queue")) return;
    log_call(io::Level::info, call,
             call.sent ? "the caller left while it ran" : "the caller left while it waited",
             {.code = "CANCELLED"});
}

bool Records::admits(const Trace& call, io::Throttle& throttle, std::string_view what) {
    if (!log_.wants_failed_calls()) return false;
    if (call.sent || throttle.allows(io::now())) return true;
    if (!throttle.just_closed()) return false;
    const std::string message =
        fmt::format("over {} {} within {}; the rest in that time are not logged",
                    most_unsent_logged, what, format_duration(io::Throttle::period));
    log_.event({.level = io::Level::warn, .event = "limit", .pool = pool_, .message = message});
    return false;
}

void Records::log_call(io::Level level, const Trace& call, std::string_view message,
                       io::CallEnd ending) {
    const Time now = io::now();
    std::string labelled;
    if (!call.label.empty()) {
        message = labelled = message.empty() ? fmt::format("{} {}", call.label, call.status)
                                             : fmt::format("{}: {}", call.label, message);
    }
    ending.caller = call.caller;
    ending.waited = call.sent.value_or(now) - call.asked;
    ending.ran = now - call.sent.value_or(now);
    log_.call({.level = level,
               .event = "call",
               .pool = pool_,
               .pid = call.pid,
               .message = message,
               .id = call.id,
               .ending = &ending});
}

void Records::slow(pid_t pid, std::string_view message, std::string_view id) {
    log_.event({.level = io::Level::warn,
                .event = "slow",
                .pool = pool_,
                .pid = pid,
                .message = message,
                .id = id});
}

void Records::closed_client(const Failure& failure) {
    if (!refusal_warnings_.allows(io::now())) return;
    const std::string message = "the gateway closed a client: " + one_line(failure);
    log_.event({.level = io::Level::warn, .event = "limit", .pool = pool_, .message = message});
}

void Records::log(io::Level level, std::string_view event, pid_t pid) {
    log_.event({.level = level, .event = event, .pool = pool_, .pid = pid});
}

}  // namespace procpool::lending
