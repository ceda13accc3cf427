#pragma once

#include <deque>
#include <map>
#include <memory>
#include <set>
#include <tuple>

#include "io/graveyard.hpp"
#include "lending/open_lease.hpp"

namespace procpool::lending {

// A token finds its lease only for the caller who took it.
struct LeaseKey {
    std::string token;
    std::string caller{};  // Empty for those who have no name.

    bool operator<(const LeaseKey& other) const {
        return std::tie(token, caller) < std::tie(other.token, other.caller);
    }
};

// The workers that clients hold.
class Leases : Pinned {
public:
    static constexpr std::size_t most_remembered = 4096;  // Leases that lost their worker.

    Leases(io::Loop& loop, Budget& budget) : loop_(loop), budget_(budget), graveyard_(loop) {}

    // Takes over the loan's worker. With `idle`, the lease is kept, and has no owner.
    void open(const LeaseKey& key, Loan& granted, pool::ClientId owner,
              std::optional<Duration> idle);
    void send(const LeaseKey& key, Send& send);
    // False if too much is queued on the lease.
    bool checkin(const LeaseKey& key, bool failed, OpenLease::CheckedIn done);
    void owner_left(pool::ClientId owner);
    // After a pool has been told to stop.
    void end_stopped();

    // Of a kept lease; or else, why there is none.
    Result<std::shared_ptr<const LeaseTerms>, Failure> terms(const LeaseKey& key);

private:
    void remember(const LeaseKey& key, const Failure& failure);
    Failure take_loss(const LeaseKey& key);

    io::Loop& loop_;
    Budget& budget_;
    std::map<LeaseKey, std::unique_ptr<OpenLease>> leases_;
    std::set<std::pair<pool::ClientId, LeaseKey>> owners_;
    io::Graveyard<OpenLease> graveyard_;
    // What to tell the next request, and the order in which to forget it.
    std::map<LeaseKey, Failure> losses_;
    std::deque<LeaseKey> loss_order_;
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

    // Unless it is `kept`, the lease ends when the checkout's client leaves.
    LeaseRequest(std::shared_ptr<RunningPool> pool, Leases& leases, const CallOptions& options,
                 bool kept, Sink& sink)
        : leases_(leases),
          checkout_(options.checkout),
          caller_(options.about.caller),
          kept_(kept),
          idle_(kept ? pool->settings().lease_idle : std::nullopt),
          sink_(sink),
          loan_(std::move(pool), *this) {}

    // As for a Call.
    void start();
    void withdraw(const Failure& failure) { loan_.withdraw(failure); }
    void urge() { loan_.urge(); }

private:
    void on_grant() override;
    void on_refusal(const Failure& failure) override { sink_.on_failure(failure); }
    void on_loss(const Loss& /*loss*/) override { loan_.retry(); }
    [[nodiscard]] Trace trace() const override { return {.caller = caller_}; }

    Leases& leases_;
    pool::Checkout checkout_;
    std::string caller_;
    bool kept_;
    std::optional<Duration> idle_;
    Sink& sink_;
    Loan loan_;
};

}  // namespace procpool::lending
