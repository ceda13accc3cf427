#pragma once

#include <deque>
#include <memory>
#include <set>
#include <unordered_map>

#include "io/graveyard.hpp"
#include "lending/open_lease.hpp"

namespace procpool::lending {

// The workers that clients hold, by token.
class Leases : Pinned {
public:
    static constexpr std::size_t most_remembered = 4096;  // Leases that lost their worker.

    Leases(io::Loop& loop, Budget& budget) : budget_(budget), graveyard_(loop) {}

    // Takes over the loan's worker. Returns the token.
    std::string open(Loan& granted, pool::ClientId owner);
    void send(const std::string& token, Send& send);
    // False if too much is queued on the lease.
    bool checkin(const std::string& token, bool failed, OpenLease::CheckedIn done);
    void owner_left(pool::ClientId owner);

private:
    void remember(const std::string& token, const Failure& failure);

    Budget& budget_;
    std::unordered_map<std::string, std::unique_ptr<OpenLease>> leases_;
    std::set<std::pair<pool::ClientId, std::string>> owners_;
    io::Graveyard<OpenLease> graveyard_;
    // What to tell the next request, and the order in which to forget it.
    std::unordered_map<std::string, Failure> losses_;
    std::deque<std::string> loss_order_;
};

// Waits for a worker, and turns it into a lease. Destroying it gives up the wait.
class LeaseRequest final : Pinned, Borrower {
public:
    // Exactly one of these comes. Neither may destroy the request.
    class Sink {
    public:
        virtual void on_lease(const std::string& token, const worker::Worker& worker) = 0;
        virtual void on_failure(const Failure& failure) = 0;

    protected:
        ~Sink() = default;
    };

    // The lease belongs to the checkout's client.
    LeaseRequest(std::shared_ptr<RunningPool> pool, Leases& leases, const pool::Checkout& checkout,
                 Sink& sink)
        : leases_(leases), checkout_(checkout), sink_(sink), loan_(std::move(pool), *this) {}

    // As for a Call.
    void start();
    void withdraw(const Failure& failure) { loan_.withdraw(failure); }
    void urge() { loan_.urge(); }

private:
    void on_grant() override;
    void on_refusal(const Failure& failure) override { sink_.on_failure(failure); }
    void on_loss(const Loss& /*loss*/) override { loan_.retry(); }

    Leases& leases_;
    pool::Checkout checkout_;
    Sink& sink_;
    Loan loan_;
};

}  // namespace procpool::lending
