#pragma once

#include <deque>
#include <functional>
#include <memory>

#include "base/units.hpp"
#include "lending/loan.hpp"

namespace procpool::lending {

class OpenLease;

// A request under a lease. Destroying it, as when its client leaves, may cancel it: see
// OpenLease::sender_left.
class Send : Pinned {
public:
    Send(Account& account, std::string request, CallOptions options, CallSink& sink);
    ~Send();

    // Refuses it, unless the worker already has it.
    void withdraw(const Failure& failure);
    // As for a Call.
    void pause(bool paused);
    [[nodiscard]] bool running() const;
    [[nodiscard]] std::string_view reply_type() const;

private:
    friend class OpenLease;
    struct Turn;
    std::shared_ptr<Turn> turn_;
};

// What a door must know of a kept lease to take a request for it. The lease does not end for being
// idle while a door holds this, since the request is then on its way.
struct LeaseTerms {
    config::PoolSettings settings;  // Of its worker, which a reload does not change.
    Duration idle;
};

// One worker that a client holds. It runs what it is told in the order in which that came, from
// whichever client.
class OpenLease final : Pinned, Borrower {
public:
    static constexpr std::size_t most_queued = 4096;
    static constexpr std::size_t most_queued_bytes = 64 * mebibyte;

    // Told whether the lease was still there to end.
    using CheckedIn = std::function<void(bool)>;
    // Given the error for the next request, if nobody has heard how the worker was lost.
    using Ended = std::function<void(std::optional<Failure>)>;

    // With `idle`, it is kept: it has no owner, and ends when it has been unused for that long.
    OpenLease(io::Loop& loop, Loan& granted, Budget& budget, pool::ClientId owner,
              std::string caller, std::optional<Duration> idle, Ended ended);
    ~OpenLease();

    void send(Send& send);
    // False if too much is queued.
    bool checkin(bool failed, CheckedIn done);
    // The client that took it has left.
    void orphan();
    // Only for a kept lease with no call, whose holder may never come back to end it.
    void end_if_stopping();

    // Null unless it is kept.
    [[nodiscard]] const std::shared_ptr<const LeaseTerms>& terms() const { return terms_; }

    static Failure no_lease();
    static Failure overfull();

private:
    friend class Send;
    using Turn = Send::Turn;

    void on_grant() override {}
    void on_refusal(const Failure& /*failure*/) override {}
    void on_answer(worker::Answer&& answer) override;
    void on_given_up(const Failure& failure) override;
    void on_loss(const Loss& loss) override;
    [[nodiscard]] Trace trace() const override { return {.caller = caller_}; }

    bool add(std::shared_ptr<Turn> turn);
    void run();
    void begin(std::shared_ptr<Turn> turn);
    void dequeue(Turn& turn);
    void fail(Turn& turn, const Failure& failure);
    void sender_left(Turn& turn);
    void drop_abandoned();
    void on_idle();
    void end(std::optional<Failure> untold_loss);

    Account abandoned_;  // For the requests whose clients have left.
    Loan loan_;
    pool::ClientId owner_;
    std::string caller_;
    std::shared_ptr<const LeaseTerms> terms_;
    io::Timer idle_;
    Ended ended_;
    std::deque<std::shared_ptr<Turn>> queue_;
    std::size_t queued_bytes_ = 0;
    std::shared_ptr<Turn> running_;  // Without its call, once that has been cancelled.
    bool orphaned_ = false;
};

}  // namespace procpool::lending
