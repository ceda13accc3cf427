#pragma once

#include <deque>
#include <functional>
#include <memory>

#include "base/units.hpp"
#include "lending/loan.hpp"

namespace procpool::lending {

class OpenLease;

// A request under a lease. It keeps its turn when this is destroyed, as when its client leaves.
class Send : Pinned {
public:
    Send(Account& account, std::string request, CallOptions options, CallSink& sink);
    ~Send();

    // Refuses it, unless the worker already has it.
    void withdraw(const Failure& failure);

private:
    friend class OpenLease;
    struct Turn;
    std::shared_ptr<Turn> turn_;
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

    OpenLease(Loan& granted, Budget& budget, Ended ended);
    ~OpenLease();

    void send(Send& send);
    // False if too much is queued.
    bool checkin(bool failed, CheckedIn done);
    // The client that took it has left.
    void orphan();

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

    bool add(std::shared_ptr<Turn> turn);
    void run();
    void begin(std::shared_ptr<Turn> turn);
    void dequeue(Turn& turn);
    void fail(Turn& turn, const Failure& failure);
    void drop_abandoned();
    void end(std::optional<Failure> untold_loss);

    Account abandoned_;  // For the requests whose clients have left.
    Loan loan_;
    Ended ended_;
    std::deque<std::shared_ptr<Turn>> queue_;
    std::size_t queued_bytes_ = 0;
    std::shared_ptr<Turn> running_;
    bool orphaned_ = false;
};

}  // namespace procpool::lending
