#include "pool/queue.hpp"

#include "base/invariant.hpp"

namespace procpool::pool {

bool Queue::among_first(Ticket ticket, std::size_t count) const {
    for (auto place = line_.begin(); place != line_.end() && count > 0; ++place, --count) {
        if (place->waiter.ticket == ticket) return true;
    }
    return false;
}

void Queue::add(const Waiter& waiter, bool at_front) {
    const auto place = line_.insert(at_front ? line_.begin() : line_.end(), {waiter, {}});
    invariant(places_.emplace(waiter.ticket, place).second, "a ticket waits only once");
    schedule(*place);
}

void Queue::postpone(Ticket ticket, Time deadline) {
    Place& place = *places_.at(ticket);
    deadlines_.erase(place.deadline);
    place.waiter.deadline = deadline;
    schedule(place);
}

void Queue::remove(Ticket ticket) {
    const auto found = places_.find(ticket);
    if (found == places_.end()) return;
    deadlines_.erase(found->second->deadline);
    line_.erase(found->second);
    places_.erase(found);
}

void Queue::schedule(Place& place) {
    // Deadlines mostly come in order, and then the hint makes this constant time.
    place.deadline = deadlines_.emplace_hint(deadlines_.end(), place.waiter.deadline, &place);
}

}  // namespace procpool::pool
