#pragma once

#include "lending/parcel.hpp"

namespace procpool::lending {

// Where a call's outcome goes. Exactly one of `on_reply` and `on_failure` comes, and it comes last.
// None of them may destroy the call.
class CallSink {
public:
    // Only for a call that streams, whose reply is then empty.
    virtual void on_part(std::string&& /*part*/) {}
    // A worker has the request; or it turned out never to have read it.
    virtual void on_running(bool /*running*/) {}
    virtual void on_reply(worker::Reply reply) = 0;
    virtual void on_failure(const Failure& failure) = 0;

protected:
    ~CallSink() = default;
};

struct CallOptions {
    pool::Checkout checkout{};          // Its `use` is a call or a stream.
    std::optional<Duration> timeout{};  // In place of the pool's.
    About about{};
    std::optional<std::string> once{};  // A key, for the Keeper.
};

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
    void withdraw(const Failure& failure);
    // The same, though a worker has it.
    void give_up(const Failure& failure);
    // Lets it go on though its client is paused.
    void urge() { loan_.urge(); }
    // For a stream whose reader is behind. A few parts that were already read may still come.
    void pause(bool paused) { loan_.pause_parts(paused); }

    [[nodiscard]] const RunningPool& pool() const { return loan_.pool(); }
    [[nodiscard]] const std::string& id() const { return parcel_.trace().id; }
    // Whether a worker has it.
    [[nodiscard]] bool running() const { return loan_.holding(); }

private:
    void on_grant() override;
    void on_refusal(const Failure& failure) override;
    void on_part(std::string&& part) override { sink_.on_part(std::move(part)); }
    void on_answer(worker::Answer&& answer) override;
    void on_given_up(const Failure& failure) override;
    void on_loss(Loss loss) override;

    void fail(const Failure& failure);
    void end();

    Account& account_;
    Parcel parcel_;
    pool::Checkout checkout_;
    std::optional<Duration> timeout_;
    bool ended_ = false;
    CallSink& sink_;
    Loan loan_;
};

}  // namespace procpool::lending
