#pragma once

#include <string>

#include "io/log.hpp"
#include "lending/stats.hpp"
#include "pool/actions.hpp"
#include "worker/worker.hpp"

namespace procpool::lending {

// What the log says of a call, besides its outcome.
struct Trace {
    std::string_view id{};
    std::string_view caller{};
    Time asked{};
    std::optional<Time> sent{};  // To a worker that may have read it,
    pid_t pid = 0;               // which is this one.
    // Of an HTTP request to a gateway, which has no id.
    std::string_view label{};
    int status = 0;
};

// What has happened in one pool: its counters, its last errors, and its events in the log.
class Records : Pinned {
public:
    // Of calls that no worker saw, in each period of a Throttle. They can come far faster than
    // others.
    static constexpr std::size_t most_unsent_logged = 100;

    Records(io::Log& log, std::string pool) : log_(log), pool_(std::move(pool)) {}

    void started(pid_t pid);
    void ready(pid_t pid) { log(io::Level::debug, "ready", pid); }
    void retired(const pool::Retire& retire, pid_t pid, const worker::Fault& fault);
    void waited(Duration time) { stats_.waits.observe(time); }
    void called(Duration time) { stats_.calls.observe(time); }
    void relayed(Duration time) { stats_.relays.observe(time); }
    void connected() { ++stats_.connections; }
    void count(Code code) { stats_.count(code); }
    // A call ends in one of these.
    void replied(const Trace& call);
    void failed(const Trace& call, const Failure& failure);
    void caller_left(const Trace& call);
    void slow(pid_t pid, std::string_view message, std::string_view id);
    // For a client that cannot itself be told why it was refused.
    void closed_client(const Failure& failure);

    [[nodiscard]] const Stats& stats() const { return stats_; }
    [[nodiscard]] const Problem& last_error() const { return last_error_; }
    [[nodiscard]] const std::string& discreet_last_error() const { return discreet_last_error_; }
    [[nodiscard]] const Problem& start_error() const { return start_error_; }
    // How the last worker went that had not read what it was sent.
    [[nodiscard]] const Problem& last_loss() const { return last_loss_; }

private:
    void log(io::Level level, std::string_view event, pid_t pid);
    [[nodiscard]] bool client_reports(const pool::Retire& retire, const worker::Fault& fault) const;
    bool admits(const Trace& call, io::Throttle& throttle, std::string_view what);
    void log_call(io::Level level, const Trace& call, std::string_view message, io::CallEnd ending);

    io::Log& log_;
    std::string pool_;
    Stats stats_;
    Problem last_error_;
    std::string discreet_last_error_;
    Problem start_error_;
    Problem last_loss_;
    bool has_replied_ = false;
    io::Throttle refusal_warnings_;
    io::Throttle refused_calls_{most_unsent_logged};
    io::Throttle left_waiters_{most_unsent_logged};
};

}  // namespace procpool::lending
