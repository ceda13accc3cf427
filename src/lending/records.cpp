#include "lending/records.hpp"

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
    if (retire.failed_start) {
        ++stats_.failed_starts;
        start_error_ = last_error_;
    }
    log_.event({.level = level,
                .event = "retire",
                .pool = pool_,
                .pid = pid,
                .reason = name(retire.reason),
                .message = one_line(describe_fault(0, fault)),
                .id = fault.call_id});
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
