#pragma once

#include <functional>
#include <unordered_map>

#include "lending/borrower.hpp"
#include "lending/crew.hpp"
#include "lending/hints.hpp"
#include "lending/records.hpp"
#include "lending/slow_calls.hpp"
#include "pool/pool.hpp"

namespace procpool::lending {

using Done = std::function<void(const Outcome&)>;

// Joins the rules of a pool to real workers and borrowers. It turns what they do into the pool's
// events, and is the one place that takes the pool's actions.
class RunningPool final : Pinned, Member::Observer {
public:
    // `emptied` is called once it has been stopped and its last worker is gone.
    RunningPool(worker::Host& host, config::PoolSettings settings, io::Callback emptied);

    // ---- For the operator, in running_pool.cpp

    // Calls back once enough workers have shown that they work; or, unless it is `patient`, as
    // soon as starts keep failing.
    void await_established(Done done, bool patient = false);
    void resize(std::size_t size, std::size_t max_overflow);
    void reload(config::PoolSettings settings, Done done);
    // Calls back once that worker is lent no more. `at_once` ends its call too. False if the
    // pool has no such worker.
    bool replace(pid_t pid, bool at_once, const Done& done);
    void stop(Time deadline);

    [[nodiscard]] const std::string& name() const { return settings().name; }
    [[nodiscard]] const config::PoolSettings& settings() const {
        return crew_.program().settings();
    }
    [[nodiscard]] const pool::Pool& state() const { return pool_; }
    [[nodiscard]] const Crew& crew() const { return crew_; }
    [[nodiscard]] const Records& records() const { return records_; }
    Records& records() { return records_; }

    // ---- For a Loan, in running_pool_loans.cpp

    pool::Ticket open_loan(Borrower& borrower);
    void hand_over(pool::Ticket ticket, Borrower& borrower);
    // Gives up its place. A worker that it holds is retired, since its state is unknown.
    void close_loan(pool::Ticket ticket);

    void checkout(pool::Ticket ticket, const pool::Checkout& checkout);
    void urge(pool::Ticket ticket);
    // Queues again, at the front, after losing a worker that had read nothing.
    void retry(pool::Ticket ticket);
    void pause(pool::ClientId client, bool paused);

    // While it holds a worker. `send` refuses a request that this worker cannot take.
    Outcome send(pool::Ticket ticket, worker::Request request);
    // Gives the request that the worker has only --drain-timeout more.
    void hurry(pool::Ticket ticket);
    // Stops reading the parts of a stream, or goes on.
    void pause_parts(pool::Ticket ticket, bool paused);
    // The start of what a connection has sent, for --slow-call.
    void describe(pool::Ticket ticket, std::string_view request) {
        slow_calls_.describe(ticket, request);
    }
    // The worker has answered, other than to `send`.
    void note_reply(pool::Ticket ticket);
    // Leaves the worker in an unknown state; see Pool::give_up. The borrower gets no `on_loss`.
    void give_up(pool::Ticket ticket, Reason reason);
    // These two close the loan. After `abandon`, the worker is checked in when it has replied.
    void checkin(pool::Ticket ticket);
    void abandon(pool::Ticket ticket);

    [[nodiscard]] bool waits(pool::Ticket ticket) const;
    [[nodiscard]] bool holds(pool::Ticket ticket) const;
    // Whether its worker has had its one use.
    [[nodiscard]] bool is_spent(pool::Ticket ticket) const;
    [[nodiscard]] worker::Worker& worker_of(pool::Ticket ticket) const;

private:
    struct LoanRecord {
        enum class Stage { waiting, waiting_again, holding, stranded };
        Borrower* borrower;  // None once it is abandoned.
        Stage stage = Stage::waiting;
        pool::ClientId client{};
        pool::Use use{};
        Time since{};                 // When it asked, and then when it got its worker.
        Member* member = nullptr;     // While it is holding.
        worker::CallNumber call = 0;  // While the worker has its request.
        Time sent_at{};
        bool given_up = false;  // Its failure has been counted.
    };
    struct Awaiting {
        Done done;
        bool patient;
    };

    void on_started(Member& member) override;
    void on_ready(Member& member) override;
    void on_part(pool::Ticket ticket, std::string part) override;
    void on_answer(Member& member, pool::Ticket ticket, worker::Answer answer) override;
    void on_given_up(pool::Ticket ticket, const Failure& failure) override;
    void on_dropped(pool::Ticket ticket) override {
        if (calling(ticket) != nullptr) checkin(ticket);
    }
    void on_stuck(Member& member, pool::Ticket ticket) override;
    void on_doubt(Member& member, Reason reason) override;
    void on_hint(Member& member, const std::string& hint) override {
        hints_.pass_on(member.worker->pid(), hint);
    }
    void on_fault(Member& member, worker::Fault fault) override;
    void on_gone(Member& member, worker::Fault fault) override;

    // Takes all actions, and is never re-entered.
    void act();
    void take(const pool::Start& start);
    void take(const pool::Grant& grant);
    void take(const pool::Refuse& refuse);
    void take(const pool::Evict& evict);
    void take(const pool::Tend& tend);
    void take(const pool::Retire& retire);
    void take(const pool::Adopt& adopt);
    void take(const pool::Reloaded& reloaded);
    void take(const pool::Replaced& replaced);

    [[nodiscard]] LoanRecord* calling(pool::Ticket ticket);
    void note_if_deserted(Member& member);
    Member& release_worker(pool::Ticket ticket, LoanRecord& loan);
    void tell_loss(pool::Ticket ticket, Loss loss);
    void tell_holders(Member& member, worker::Fault& fault);
    void report_progress();
    void check_idle_memory();

    worker::Census& gauge_;
    io::Callback emptied_;
    Crew crew_;
    Records records_;
    Hints hints_;
    SlowCalls slow_calls_;

    pool::Pool pool_;
    std::vector<pool::Action> actions_;
    bool acting_ = false;
    io::Timer deadline_;

    std::unordered_map<pool::Ticket, LoanRecord> loans_;
    std::uint64_t last_ticket_ = 0;
    std::optional<Time> replied_at_;  // While a reply is passed on, which saves reading the clock.

    io::Timer memory_timer_;
    io::Background::Job memory_reading_;
    io::Deferred progress_;
    std::vector<Awaiting> awaiting_;
    std::multimap<pool::WorkerId, Done> replacements_;
    bool start_timed_out_ = false;
    Done reloading_;
};

}  // namespace procpool::lending
