#pragma once

#include "lending/loan.hpp"

namespace procpool::lending {

// A checkout, one request and a checkin. Destroying it gives it up, as when its client leaves.
class Call final : Pinned, Borrower {
public:
    // The request is charged to `account` whenever it waits.
    Call(std::shared_ptr<RunningPool> pool, Account& account, std::string request,
         CallOptions options, CallSink& sink);
    ~Call();

    // The sink may hear the outcome before this returns.
    void start();
    // Refuses it, unless it already has a worker or its outcome.
    void withdraw(const Failure& failure) { loan_.withdraw(failure); }
    // The same, though a worker has it.
    void give_up(const Failure& failure);
    // Lets it go on though its client is paused.
    void urge() { loan_.urge(); }
    // For a stream whose reader is behind. A few parts that were already read may still come.
    void pause(bool paused) { loan_.pause_parts(paused); }

    // ---- For a kept call

    // Sends the request, after CallSink::on_worker.
    void proceed();
    // Gives up its place in the queue, or a worker that has not been sent the request.
    void suspend();
    // Queues again, however long the queue is. See Checkout::pauses.
    void resume(bool pauses);
    [[nodiscard]] bool pauses() const { return checkout_.pauses; }

    [[nodiscard]] const RunningPool& pool() const { return loan_.pool(); }
    // Until it has its outcome.
    [[nodiscard]] std::string_view id() const { return record_->id; }
    // The same. It is what the worker has named so far, unchecked.
    [[nodiscard]] std::string_view reply_type() const { return record_->reply.type; }
    // Whether a worker has it.
    [[nodiscard]] bool running() const { return loan_.holding(); }

private:
    void on_grant() override;
    void on_refusal(const Failure& failure) override;
    void on_answer(worker::Answer&& answer) override;
    void on_given_up(const Failure& failure) override;
    void on_handed_back() override;
    void on_loss(const Loss& loss) override;
    [[nodiscard]] Trace trace() const override { return record_ ? record_->trace : Trace(); }

    void send();
    void end(worker::Answer outcome);

    Account& account_;
    pool::Checkout checkout_;
    Time wait_until_{};  // If its caller named a limit.
    bool suspended_ = false;
    // Dropped at the outcome: this object may wait long for the replies before its own to go out.
    std::shared_ptr<CallRecord> record_;
    Loan loan_;
};

}  // namespace procpool::lending
