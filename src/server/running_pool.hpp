#pragma once

#include <deque>
#include <memory>
#include <unordered_map>

#include "io/graveyard.hpp"
#include "pool/pool.hpp"
#include "server/borrower.hpp"
#include "server/hints.hpp"
#include "server/memory_gauge.hpp"
#include "server/stats.hpp"
#include "worker/stdio_worker.hpp"

namespace procpool::server {

using Done = std::function<void(const Outcome&)>;

// A worker, and what its pool knows of it besides the rules.
struct Member final : worker::Observer {
    Member(RunningPool& owner, const pool::Start& start, const worker::Worker::Settings& settings);

    void on_ready() override;
    void on_reply(const Result<std::string>& reply) override;
    void on_fault(worker::Fault cause) override;
    void on_gone(worker::Fault cause) override;

    RunningPool& pool;
    pool::WorkerId id;
    std::size_t slot;
    std::unique_ptr<worker::Worker> worker;
    worker::StdioWorker* stdio = nullptr;  // The same, if it is one.
    Borrower* holder = nullptr;
    std::optional<Time> call_began;
    std::optional<worker::Fault> fault;
    bool gone = false;
};

// Joins the rules of a pool to real workers and callers. This is the one place that takes the
// pool's actions, and it is never re-entered.
class RunningPool : Pinned {
public:
    // `emptied` is called once it has been stopped and its last worker is gone.
    RunningPool(worker::Host& host, MemoryGauge& gauge, config::PoolSettings settings,
                io::Callback emptied);

    // Calls back once enough workers have shown that they work; or, unless it is `patient`, as
    // soon as starts keep failing.
    void await_established(Done done, bool patient = false);
    void resize(std::size_t size, std::size_t max_overflow);
    void reload(config::PoolSettings settings, Done done);
    void stop(Time deadline);

    [[nodiscard]] const std::string& name() const { return settings_->name; }
    [[nodiscard]] const config::PoolSettings& settings() const { return *settings_; }
    [[nodiscard]] const pool::Pool& state() const { return pool_; }
    [[nodiscard]] const Member& member(pool::WorkerId id) const { return *members_.at(id); }
    [[nodiscard]] bool empty() const { return members_.empty(); }
    [[nodiscard]] const std::string& last_error() const { return last_error_; }
    [[nodiscard]] const Stats& stats() const { return stats_; }
    Stats& stats() { return stats_; }
    // The client itself cannot be told why.
    void log_gateway_refusal(const Error& error);

private:
    friend class Borrower;
    friend struct Member;

    void checkout(Borrower& borrower, Time now);
    void cancel(pool::Ticket ticket);
    void send(Member& member, std::string&& request, std::optional<Duration> timeout);
    void note_reply(Member& member);
    void checkin(Member& member);
    void retire(Member& member, Reason reason);

    void on_ready(Member& member);
    void on_reply(Member& member, const Result<std::string>& reply);
    void on_fault(Member& member, worker::Fault fault);
    void on_gone(Member& member, worker::Fault fault);

    void act();
    void take(const pool::Start& start);
    void take(const pool::Grant& grant);
    void take(const pool::Refuse& refuse);
    void take(const pool::Tend& tend);
    void take(const pool::Retire& retire);
    void take(const pool::Adopt& /*adopt*/) { swap_settings(); }
    void take(const pool::Revert& /*revert*/) { swap_settings(); }
    void take(const pool::Reloaded& reloaded);

    void swap_settings();
    void launch_one();
    void record(const pool::Retire& retire, const Member& member, const worker::Fault& fault);
    void report_progress();
    void check_idle_memory();
    [[nodiscard]] bool too_large(const Member& member);
    [[nodiscard]] Borrower* take_waiter(pool::Ticket ticket);
    void log(io::Level level, std::string_view event, const Member& member);

    worker::Host& host_;
    MemoryGauge& gauge_;
    worker::Worker::Settings settings_;
    worker::Worker::Settings other_settings_;  // Those that a reload proposes, or has replaced.
    io::Callback emptied_;

    pool::Pool pool_;
    std::vector<pool::Action> actions_;
    bool acting_ = false;

    std::unordered_map<pool::WorkerId, std::unique_ptr<Member>> members_;
    io::Graveyard<Member> graveyard_;
    std::unordered_map<pool::Ticket, Borrower*> waiters_;
    std::uint64_t last_ticket_ = 0;
    std::deque<pool::WorkerId> unlaunched_;

    io::EveryTurn launcher_;
    io::Timer deadline_;
    io::Timer memory_timer_;
    io::Deferred progress_;
    std::vector<std::pair<Done, bool>> awaiting_;  // With whether each is patient.
    Done reloading_;

    Hints hints_;
    io::Throttle refusal_warnings_;
    Stats stats_;
    std::string last_error_;
    std::string start_error_;
    bool start_timed_out_ = false;
};

}  // namespace procpool::server
