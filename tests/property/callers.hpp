#pragma once

#include <list>
#include <map>
#include <set>
#include <stdexcept>

#include "pool/checkout.hpp"
#include "pool/rules.hpp"

namespace procpool::pool {

inline void require(bool holds, const char* rule) {
    if (!holds) throw std::logic_error(rule);
}

// The checkouts that await an answer, and the rules on the order in which they get one.
class Callers {
public:
    // Adding this to a pick changes its priority, and nothing else.
    static constexpr unsigned next_priority = 100'000'008;

    [[nodiscard]] Checkout random_checkout(unsigned pick) const;
    void add(const Caller& caller, Time now, const Rules& rules);
    Caller serve(Ticket ticket, Time now, bool ahead);
    [[nodiscard]] bool was_sent_ahead(Ticket ticket) const { return ahead_.contains(ticket); }
    // It waits again, at the front, and no longer than it would have.
    void hand_back(Ticket ticket);
    Caller remove(Ticket ticket);

    // Returns whether it is now paused.
    bool toggle_pause(ClientId client);
    void urge(Ticket ticket) { find(ticket)->may_be_queued = true; }

    [[nodiscard]] std::set<ClientId> paused() const { return paused_; }
    [[nodiscard]] bool empty() const { return waiting_.empty(); }
    [[nodiscard]] const Caller* choose(unsigned pick) const;
    // `length` is what the pool says of its queue.
    void check_queue(std::size_t length, const Rules& rules) const;

private:
    struct Waiting {
        Caller caller;
        Time deadline;
        bool surely_queued;  // No backlog can have kept it.
        bool may_be_queued;  // Its client has not been paused all the time.
        int passed_over = 0;
    };
    std::list<Waiting>::iterator find(Ticket ticket);
    void count_turn(const Waiting& served);

    std::list<Waiting> waiting_;  // Retries first, and then oldest first.
    std::map<Ticket, Waiting> ahead_;
    std::set<ClientId> paused_;
    mutable std::size_t most_places_ = 0;  // For one client, under any rules so far.
};

}  // namespace procpool::pool
