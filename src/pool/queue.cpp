#include "pool/queue.hpp"

#include <utility>

#include "base/invariant.hpp"

namespace procpool::pool {

const Caller& Queue::next() const {
    const Line* highest = nullptr;
    const Line* neediest = nullptr;
    unsigned nearly_due = 0;
    for (const Line& line : lines_) {
        if (line.places.empty()) continue;
        if (highest == nullptr) highest = &line;
        if (neediest == nullptr || line.passed_over > neediest->passed_over) neediest = &line;
        if (line.passed_over + 2 >= longest_round) ++nearly_due;
    }
    // Two lines cannot both have the last turn of a round, so one of them goes a turn sooner.
    const bool due = neediest->passed_over + nearly_due >= longest_round;
    return (due ? neediest : highest)->places.front().waiter.caller;
}

bool Queue::among_first(Ticket ticket, std::size_t count) const {
    for (const Line& line : lines_) {
        for (const Place& place : line.places) {
            if (count-- == 0) return false;
            if (place.waiter.caller.ticket == ticket) return true;
        }
    }
    return false;
}

std::vector<Caller> Queue::all() const {
    std::vector<Caller> callers;
    for (const Line& line : lines_) {
        for (const Place& place : line.places) callers.push_back(place.waiter.caller);
    }
    return callers;
}

void Queue::add(const Waiter& waiter, bool first) {
    auto& line = line_of(waiter.caller).places;
    const auto place = line.insert(first ? line.begin() : line.end(), {waiter});
    invariant(places_.emplace(waiter.caller.ticket, place).second, "a ticket waits only once");
    set_deadline(*place, waiter.deadline);
}

void Queue::postpone(Ticket ticket, Time deadline) { set_deadline(*places_.at(ticket), deadline); }

Caller Queue::take_next() {
    const Caller caller = next();
    for (Line& line : lines_) line.passed_over += line.places.empty() ? 0 : 1;
    line_of(caller).passed_over = 0;
    remove(caller.ticket);
    return caller;
}

std::optional<Caller> Queue::remove(Ticket ticket) {
    const auto found = places_.extract(ticket);
    if (!found) return std::nullopt;
    const Caller caller = found.mapped()->waiter.caller;
    set_deadline(*found.mapped(), forever);
    Line& line = line_of(caller);
    line.places.erase(found.mapped());
    if (line.places.empty()) line.passed_over = 0;
    return caller;
}

void Queue::set_deadline(Place& place, Time deadline) {
    if (const auto old = std::exchange(place.deadline, std::nullopt)) deadlines_.erase(*old);
    place.waiter.deadline = deadline;
    // Deadlines mostly come in order, and then the hint makes this constant time.
    if (deadline < forever) {
        place.deadline = deadlines_.emplace_hint(deadlines_.end(), deadline, &place);
    }
}

}  // namespace procpool::pool
