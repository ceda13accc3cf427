#pragma once

#include <list>
#include <map>
#include <unordered_map>

#include "pool/actions.hpp"
#include "pool/rules.hpp"

namespace procpool::pool {

struct Waiter {
    Ticket ticket;
    Use use;
    Time deadline;
    Time start_deadline;  // Its deadline if a start is under way for it.
};

// The waiters, in order of arrival and of deadline. Nothing here walks all of them.
class Queue {
public:
    [[nodiscard]] std::size_t size() const { return line_.size(); }
    [[nodiscard]] bool empty() const { return line_.empty(); }
    [[nodiscard]] const Waiter& oldest() const { return line_.front().waiter; }
    [[nodiscard]] const Waiter& most_urgent() const { return deadlines_.begin()->second->waiter; }
    [[nodiscard]] Time next_deadline() const { return empty() ? forever : most_urgent().deadline; }
    [[nodiscard]] bool among_first(Ticket ticket, std::size_t count) const;

    void add(const Waiter& waiter, bool at_front);
    void postpone(Ticket ticket, Time deadline);
    // Ignores a ticket that is not waiting.
    void remove(Ticket ticket);

private:
    struct Place;
    using Deadlines = std::multimap<Time, Place*>;
    struct Place {
        Waiter waiter;
        Deadlines::iterator deadline;
    };

    void schedule(Place& place);

    std::list<Place> line_;
    Deadlines deadlines_;
    std::unordered_map<Ticket, std::list<Place>::iterator> places_;
};

}  // namespace procpool::pool
