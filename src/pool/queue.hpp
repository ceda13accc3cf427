#pragma once

#include <array>
#include <list>
#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "pool/checkout.hpp"

namespace procpool::pool {

struct Waiter {
    Caller caller;
    Time deadline;
    Time start_deadline;  // Its deadline if a start is under way for it.
};

// The waiters, in order of priority and arrival, and of deadline.
class Queue {
public:
    // A priority that has waiters gets one of this many turns, or more.
    static constexpr unsigned longest_round = 8;

    [[nodiscard]] std::size_t size() const { return places_.size(); }
    [[nodiscard]] bool empty() const { return places_.empty(); }
    // Whose turn it is.
    [[nodiscard]] const Caller& next() const;
    [[nodiscard]] const Waiter& first_to_expire() const {
        return deadlines_.begin()->second->waiter;
    }
    [[nodiscard]] Time next_deadline() const {
        return deadlines_.empty() ? forever : deadlines_.begin()->first;
    }
    [[nodiscard]] bool among_first(Ticket ticket, std::size_t count) const;

    // It visits every waiter, so it is only for a stop.
    [[nodiscard]] std::vector<Caller> all() const;

    // To the back of its priority, unless it has been at the front before.
    void add(const Waiter& waiter, bool first);
    void postpone(Ticket ticket, Time deadline);
    Caller take_next();
    // Nothing, if the ticket is not waiting.
    std::optional<Caller> remove(Ticket ticket);

private:
    struct Place;
    using Deadlines = std::multimap<Time, Place*>;
    struct Place {
        Waiter waiter;
        std::optional<Deadlines::iterator> deadline{};
    };
    struct Line {
        std::list<Place> places;
        unsigned passed_over = 0;  // Turns in a row that went to others.
    };

    Line& line_of(const Caller& caller) {
        return lines_.at(static_cast<std::size_t>(caller.checkout.priority));
    }
    void set_deadline(Place& place, Time deadline);

    std::array<Line, priorities.size()> lines_;
    Deadlines deadlines_;
    std::unordered_map<Ticket, std::list<Place>::iterator> places_;
};

}  // namespace procpool::pool
