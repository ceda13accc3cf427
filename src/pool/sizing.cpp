// How many workers there should be. After each event, the surplus retires and the missing start.
#include <algorithm>
#include <tuple>

#include "pool/excess.hpp"
#include "pool/pool.hpp"

namespace procpool::pool {

void Pool::start_missing() {
    // A successor has the one place above capacity, for as long as it has a worker to replace.
    const std::size_t places =
        rules_.capacity() + (wants_successor() ? roster_.count(Stage::successor) : 0);
    while (missing() > 0 && roster_.in_place() < places && backoff_.next_start() <= now_) {
        start(Stage::starting,
              rules_.traits.indexed ? roster_.take_index(rules_.capacity()) : std::nullopt);
    }
    if (missing() == 0) roster_.forget_kept_numbers();
}

void Pool::retire_surplus() {
    while (roster_.count(Stage::idle) > 0 &&
           (kept() > rules_.capacity() || (has_surplus() && linger_until_ <= now_))) {
        WorkerRecord& worker = least_valuable_idle();
        retire_now(worker, {outdated_.contains(worker.id) ? Reason::reload : Reason::overflow});
    }
    // Under load, a shared worker is never idle.
    for (WorkerRecord* worker; kept() > rules_.capacity() && (worker = roster_.least_shared());) {
        retire_when_free(*worker, Reason::overflow);
    }
    while (roster_.count(Stage::draining) > most_draining * rules_.capacity()) {
        WorkerRecord& oldest = roster_.in(Stage::draining).front();
        retire_now(oldest, {Reason::drain_timeout});
    }
}

void Pool::wind_down() {
    if (roster_.in_place() == roster_.count(Stage::leaving) + roster_.count(Stage::stopping)) {
        return;
    }
    for (const WorkerId id : roster_.ids()) retire_when_free(*roster_.find(id), Reason::stop);
}

// How many workers the holders and waiters need. A worker at a chore is nearly idle, so it is not
// counted: a waiter takes that one rather than cause a start.
std::size_t Pool::demand() const {
    const std::size_t for_waiters = in_workers(queue_.size() + rules_.traits.concurrency - 1);
    return excess(roster_.busy() - roster_.count(Stage::tending) + for_waiters,
                  in_workers(roster_.vacancies()));
}

std::size_t Pool::missing() const {
    // A failing pool refuses its callers, so with size 0 nothing else would make it try again.
    const std::size_t trial = backoff_.failing() ? 1 : 0;
    const std::size_t wanted =
        stopping() ? demand() : std::max({rules_.size, demand() + rules_.spares, trial});
    return excess(std::min(wanted, rules_.capacity()),
                  roster_.count(Stage::starting) + roster_.count(Stage::idle) + roster_.busy());
}

// The workers that can be counted on. Those that load are left out, so that no warm worker retires
// in favour of a cold one.
std::size_t Pool::kept() const {
    return excess(
        roster_.count(Stage::idle) + roster_.count(Stage::serving) + roster_.count(Stage::tending),
        owes_retirement_ ? 1 : 0);
}

bool Pool::has_surplus() const {
    return kept() > rules_.size && roster_.count(Stage::idle) > rules_.spares;
}

// An outdated worker, else one that has never served, else one with no keys, else the one just
// checked in.
WorkerRecord& Pool::least_valuable_idle() {
    auto& idle = roster_.in(Stage::idle);
    const auto value = [this](const WorkerRecord& worker) {
        const bool has_keys = worker.home.value_or(rules_.size) < rules_.size;
        return std::tuple(!outdated_.contains(worker.id), worker.uses > 0, has_keys);
    };
    return *std::min_element(idle.rbegin(), idle.rend(),
                             [&](const auto& a, const auto& b) { return value(a) < value(b); });
}

}  // namespace procpool::pool
