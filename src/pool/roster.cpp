#include "pool/roster.hpp"

#include <algorithm>

namespace procpool::pool {

std::size_t Roster::busy() const {
    return count(Stage::serving) + count(Stage::loading) + count(Stage::tending) +
           count(Stage::leaving);
}

Worker* Roster::find(WorkerId id) {
    const auto found = workers_.find(id);
    return found == workers_.end() ? nullptr : &*found->second;
}

std::vector<WorkerId> Roster::ids() const {
    std::vector<WorkerId> ids;
    ids.reserve(total());
    for (const auto& [id, worker] : workers_) ids.push_back(id);
    std::ranges::sort(ids);
    return ids;
}

Worker& Roster::add(Stage stage, const Traits& traits) {
    const WorkerId id{++last_id_};
    in(stage).push_back({.id = id, .slot = take_slot(), .traits = traits, .stage = stage});
    workers_.emplace(id, std::prev(in(stage).end()));
    return in(stage).back();
}

void Roster::move(Worker& worker, Stage stage) {
    in(stage).splice(in(stage).end(), in(worker.stage), workers_.at(worker.id));
    worker.stage = stage;
}

void Roster::remove(Worker& worker, bool keep_slot) {
    clear_alarms(worker);
    free_slots_.insert(worker.slot);
    if (keep_slot) kept_slots_.insert(worker.slot);
    in(worker.stage).erase(workers_.extract(worker.id).mapped());
}

std::size_t Roster::take_slot() {
    if (free_slots_.empty()) return total();
    const std::size_t slot = kept_slots_.empty() ? *free_slots_.begin() : *kept_slots_.begin();
    free_slots_.erase(slot);
    kept_slots_.erase(slot);
    return slot;
}

void Roster::set_alarm(Worker& worker, Alarm alarm, Time due) {
    Time& current = worker.alarms[index(alarm)];
    if (current < forever) alarms_.erase({current, worker.id, alarm});
    current = due;
    if (current < forever) alarms_.insert({current, worker.id, alarm});
}

void Roster::clear_alarms(Worker& worker) {
    for (std::size_t i = 0; i < worker.alarms.size(); ++i) {
        set_alarm(worker, static_cast<Alarm>(i), forever);
    }
}

Time Roster::next_alarm() const {
    return alarms_.empty() ? forever : std::get<Time>(*alarms_.begin());
}

std::pair<Worker*, Alarm> Roster::take_alarm() {
    const auto [due, id, alarm] = *alarms_.begin();
    Worker* worker = find(id);
    set_alarm(*worker, alarm, forever);
    return {worker, alarm};
}

}  // namespace procpool::pool
