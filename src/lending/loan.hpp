#pragma once

#include <memory>

#include "lending/call_record.hpp"
#include "lending/running_pool.hpp"

namespace procpool::lending {

// How a borrower lost its worker.
struct Loss {
    Reason reason;
    const std::string& detail;  // What the worker did, or what was done to it.
    const Failure& failure;     // For a caller whose request it may have run.
    bool connection_unaccepted = false;
};

// Whoever waits for a worker or holds one: a call, a lease or a gateway connection. None of these
// may destroy the loan that it is about.
class Borrower {
public:
    // Either may come before the checkout returns. A refusal closes the loan.
    virtual void on_grant() = 0;
    virtual void on_refusal(const Failure& failure) = 0;
    // To the call that it sent. The worker is still held.
    virtual void on_answer(worker::Answer&& /*answer*/) {}
    // That call is out of time, but the worker is still at it. The borrower must cancel the call,
    // abandon the loan, or give it up.
    virtual void on_given_up(const Failure& /*failure*/) {}
    // That call had not begun, and waits for a worker again.
    virtual void on_handed_back() {}
    // The worker is held no more. The borrower must retry, or close the loan.
    virtual void on_loss(const Loss& loss) = 0;
    // What it wants the worker for, as far as the loan cannot know.
    [[nodiscard]] virtual Trace trace() const { return {}; }

protected:
    ~Borrower() = default;
};

// A borrower's place in a pool's queue, and then its worker. Destroying it gives up either, so
// neither can be lost. It reports each step to the pool's rules, and keeps the pool's counters.
//
//     waiting -> holding -> closed
//        ^          |
//        +------ stranded     when it has lost its worker, or given it up
class Loan final : Pinned, worker::Call::Listener {
public:
    Loan(std::shared_ptr<RunningPool> pool, Borrower& borrower);
    // Takes over the other's worker. With no borrower, it only waits for the call to end.
    Loan(Loan& other, Borrower* borrower);
    ~Loan() { close(); }

    // ---- While it waits

    void checkout(const pool::Checkout& checkout);
    // Lets it go on though its client is paused.
    void urge();
    // Refuses it, if it still waits. A call that was sent ahead is refused if it can be recalled.
    void withdraw(const Failure& failure);
    // Queues again, at the front, after losing a worker that had read nothing.
    void retry();

    // ---- While it holds a worker

    // One call at a time. It refuses a request that this worker cannot take.
    [[nodiscard]] Outcome send(std::shared_ptr<CallRecord> call);
    // For a call that is sent some time after its grant.
    void restart_clock() { since_ = io::now(); }
    // Gives that call only --drain-timeout more.
    void hurry();
    // The same, and tells the worker if it can be told. The answer that follows means nothing.
    void cancel();
    // Stops reading the parts of a stream, or goes on.
    void pause_parts(bool paused);
    // The worker has answered a gateway's client.
    void note_reply();
    // Leaves the worker in an unknown state; see Pool::give_up. The borrower gets no `on_loss`.
    void give_up(Reason reason);
    // These two close the loan. After `abandon`, the worker is checked in when it has answered.
    void checkin();
    void abandon();

    // A worker that it still holds is retired, since its state is unknown.
    void close();

    [[nodiscard]] bool waiting() const { return stage_ == Stage::waiting; }
    [[nodiscard]] bool holding() const { return stage_ == Stage::holding; }
    // Whether its worker has had its one use.
    [[nodiscard]] bool spent() const { return pool_.state().roster().at(member_->id).spent(); }
    [[nodiscard]] worker::Worker& worker() const { return *member_->worker; }
    [[nodiscard]] Member& member() const { return *member_; }
    [[nodiscard]] RunningPool& pool() const { return pool_; }
    // For reports.
    [[nodiscard]] pool::Use use() const { return use_; }
    [[nodiscard]] Trace trace() const;
    // Whether it holds a worker, and is not behind another call there.
    [[nodiscard]] bool running() const {
        return holding() && (!worker().answers_in_turn() || member_->holders.front() == this);
    }
    // When it began to wait, or what its worker is now doing began.
    [[nodiscard]] Time since() const { return call_ ? call_->trace.sent.value_or(since_) : since_; }

    // ---- For the RunningPool

    [[nodiscard]] pool::Ticket ticket() const { return ticket_; }
    // The loan that sent the call, if it still waits for the answer.
    static Loan* of(const worker::Call& call) { return static_cast<Loan*>(call.listener); }
    [[nodiscard]] bool withdrawn() const { return withdrawal_ != nullptr; }
    // Its call was sent ahead, and has been handed back.
    void wait_again();
    // Whether its worker has failed without reading its call.
    [[nodiscard]] bool call_is_unread() const { return !call_ || call_->unread; }
    void on_grant(Member& member);
    void on_refusal(const Failure& failure);
    void on_loss(const Loss& loss);

private:
    enum class Stage { waiting, holding, stranded, closed };

    void on_begun(Time now) override;
    void on_part(std::string part) override;
    void on_answer(worker::Answer answer) override;
    void on_given_up(const Failure& failure) override;
    void on_dropped() override;
    void on_stuck() override;

    void watch_for_slowness();
    void log_as_slow();
    void count_call();
    Member& release_worker();
    void finish();

    // A borrower can outlive the removal of its pool. An abandoned loan belongs to the pool, so it
    // does not have this.
    std::shared_ptr<RunningPool> keeps_pool_;
    RunningPool& pool_;
    Borrower* borrower_;
    pool::Ticket ticket_;
    Stage stage_ = Stage::waiting;
    pool::ClientId client_{};
    pool::Use use_{};
    Time since_{};  // When it asked, and then when it got its worker.
    bool retried_ = false;

    Member* member_ = nullptr;
    std::shared_ptr<CallRecord> call_;  // While the worker has it.
    bool failure_counted_ = false;
    std::unique_ptr<io::Timer> slow_;
    std::unique_ptr<Failure> withdrawal_;  // While its call is being recalled.
};

}  // namespace procpool::lending
