#pragma once

#include <functional>
#include <unordered_map>

#include "lending/crew.hpp"
#include "lending/hints.hpp"
#include "lending/records.hpp"
#include "pool/pool.hpp"

namespace procpool::lending {

using Done = std::function<void(const Outcome&)>;

// Joins the rules of a pool to real workers and borrowers. The operator, each Loan and each Member
// report events to the rules, and this is the one place that takes the actions that follow.
class RunningPool final : Pinned {
public:
    // `emptied` is called once it has been stopped and its last worker is gone.
    RunningPool(worker::Host& host, config::PoolSettings settings, io::Callback emptied);
    ~RunningPool();

    // Calls back once enough workers have shown that they work; or, unless it is `patient`, as
    // soon as starts keep failing.
    void await_established(Done done, bool patient = false);
    void resize(std::size_t size, std::size_t max_overflow);
    void reload(config::PoolSettings settings, Done done);
    // Calls back once that worker is lent no more. `at_once` ends its call too. False if the
    // pool has no such worker.
    bool replace(pid_t pid, bool at_once, const Done& done);
    void stop(Time deadline);
    // See Pool::pause.
    void pause(pool::ClientId client, bool paused);

    [[nodiscard]] const std::string& name() const { return settings().name; }
    [[nodiscard]] const config::PoolSettings& settings() const {
        return crew_.program().settings();
    }
    [[nodiscard]] const pool::Pool& state() const { return state_; }
    // All that hold a worker or wait for one, in no order.
    [[nodiscard]] std::vector<const Loan*> loans() const;
    [[nodiscard]] const Crew& crew() const { return crew_; }
    [[nodiscard]] const Records& records() const { return records_; }
    Records& records() { return records_; }

private:
    friend class Loan;
    friend class Member;

    struct Awaiting {
        Done done;
        bool patient;
    };

    // Reports an event to the rules, and takes their actions.
    template <class Event, class... Details> void report(Event event, Details... details) {
        (state_.*event)(io::now(), details...);
        act();
    }
    // Takes all actions, and is never re-entered.
    void act();
    void take(const pool::Start& start);
    void take(const pool::Grant& grant);
    void take(const pool::Refuse& refuse);
    void take(const pool::Recall& recall);
    void take(const pool::Evict& evict);
    void take(const pool::Tend& tend);
    void take(const pool::Retire& retire);
    void take(const pool::Adopt& adopt);
    void take(const pool::Reloaded& reloaded);
    void take(const pool::Replaced& replaced);

    // The worker has gone.
    void remove(pool::WorkerId id);
    void report_progress();
    void check_idle_memory();

    io::Loop& loop_;
    worker::Census& census_;
    io::Callback emptied_;
    Crew crew_;
    Records records_;
    Hints hints_;

    pool::Pool state_;
    std::vector<pool::Action> actions_;
    bool acting_ = false;
    io::Timer deadline_;

    std::uint64_t last_ticket_ = 0;
    std::unordered_map<pool::Ticket, Loan*> waiters_;
    // The loans whose callers have left while a worker had their call.
    std::unordered_map<pool::Ticket, std::unique_ptr<Loan>> abandoned_;
    io::Graveyard<Loan> closed_loans_;

    io::Timer memory_timer_;
    io::Background::Job memory_reading_;
    io::Deferred progress_;
    std::vector<Awaiting> awaiting_;
    std::multimap<pool::WorkerId, Done> replacements_;
    bool start_timed_out_ = false;
    Done reloading_;
};

}  // namespace procpool::lending
