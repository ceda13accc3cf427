#pragma once

#include <string>

#include "io/log.hpp"
#include "lending/stats.hpp"
#include "pool/actions.hpp"
#include "worker/worker.hpp"

namespace procpool::lending {

// What has happened in one pool: its counters, its last errors, and its events in the log.
class Records : Pinned {
public:
    Records(io::Log& log, std::string pool) : log_(log), pool_(std::move(pool)) {}

    void started(pid_t pid);
    void ready(pid_t pid) { log(io::Level::debug, "ready", pid); }
    void retired(const pool::Retire& retire, pid_t pid, const worker::Fault& fault);
    void waited(Duration time) { stats_.waits.observe(time); }
    void called(Duration time) { stats_.calls.observe(time); }
    void relayed(Duration time) { stats_.relays.observe(time); }
    void connected() { ++stats_.connections; }
    void count(Code code) { stats_.count(code); }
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

    io::Log& log_;
    std::string pool_;
    Stats stats_;
    Problem last_error_;
    std::string discreet_last_error_;
    Problem start_error_;
    Problem last_loss_;
    io::Throttle refusal_warnings_;
};

}  // namespace procpool::lending
