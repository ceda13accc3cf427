#include "pool/roster.hpp"

#include <algorithm>
#include <utility>

#include "pool/excess.hpp"

namespace procpool::pool {

std::size_t Roster::busy() const {
    return count(Stage::serving) + count(Stage::loading) + count(Stage::tending) +
           count(Stage::leaving);
}

WorkerRecord* Roster::find(WorkerId id) {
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

WorkerRecord& Roster::add(WorkerRecord worker) {
    worker.id = WorkerId{++last_id_};
    worker.slot = take_slot();
    List& list = in(worker.stage);
    const auto added = list.insert(list.end(), std::move(worker));
    workers_.emplace(added->id, added);
    return *added;
}

void Roster::move(WorkerRecord& worker, Stage stage) {
    in(stage).splice(in(stage).end(), in(worker.stage), workers_.at(worker.id));
    worker.stage = stage;
    recount(worker);
}

WorkerRecord* Roster::least_shared() {
    return shared_.empty() ? nullptr : find(shared_.begin()->second);
}

void Roster::recount(WorkerRecord& worker) {
    const std::size_t ahead = worker.in_turn ? excess(worker.holders.size(), 1) : 0;
    ahead_ += ahead - std::exchange(worker.ahead, ahead);

    const std::size_t places = worker.traits.concurrency;
    if (places == 1) return;
    shared_.erase({places - worker.vacancies, worker.id});
    vacancies_ -= worker.vacancies;
    const bool lent = worker.stage == Stage::serving;
    worker.vacancies = lent ? places - worker.holders.size() : 0;
    vacancies_ += worker.vacancies;
    if (worker.vacancies > 0) shared_.emplace(worker.holders.size(), worker.id);
}

void Roster::remove(WorkerRecord& worker, bool keep_numbers) {
    clear_alarms(worker);
    free_slots_.insert(worker.slot);
    if (keep_numbers) kept_slots_.insert(worker.slot);
    if (keep_numbers && worker.index) kept_indexes_.insert(*worker.index);
    in(worker.stage).erase(workers_.extract(worker.id).mapped());
}

void Roster::forget_kept_numbers() {
    if (kept_slots_.empty() && kept_indexes_.empty()) return;
    kept_slots_.clear();
    kept_indexes_.clear();
}

std::optional<std::size_t> Roster::take_index(std::size_t limit) {
    constexpr int kept = 0, free = 1, soon_free = 2, taken = 3;
    std::vector<int> ranks(limit, free);
    for (const std::size_t index : kept_indexes_) {
        if (index < limit) ranks[index] = kept;
    }
    for (const auto& [id, worker] : workers_) {
        const std::size_t index = worker->index.value_or(limit);
        if (index >= limit) continue;
        const bool in_service = worker->staying() && worker->stage != Stage::successor;
        ranks[index] = std::max(ranks[index], in_service ? taken : soon_free);
    }
    const auto best = std::ranges::min_element(ranks);
    if (best == ranks.end() || *best == taken) return std::nullopt;
    const auto index = static_cast<std::size_t>(best - ranks.begin());
    kept_indexes_.erase(index);
    return index;
}

std::size_t Roster::take_slot() {
    if (free_slots_.empty()) return total();
    const std::size_t slot = kept_slots_.empty() ? *free_slots_.begin() : *kept_slots_.begin();
    free_slots_.erase(slot);
    kept_slots_.erase(slot);
    return slot;
}

void Roster::set_alarm(WorkerRecord& worker, Alarm alarm, Time due) {
    Time& current = worker.alarms[position(alarm)];
    if (current < forever) alarms_.erase({current, worker.id, alarm});
    current = due;
    if (current < forever) alarms_.insert({current, worker.id, alarm});
}

void Roster::clear_alarms(WorkerRecord& worker) {
    for (std::size_t i = 0; i < worker.alarms.size(); ++i) {
        set_alarm(worker, static_cast<Alarm>(i), forever);
    }
}

Time Roster::next_alarm() const {
    return alarms_.empty() ? forever : std::get<Time>(*alarms_.begin());
}

std::pair<WorkerRecord*, Alarm> Roster::take_alarm() {
    const auto [due, id, alarm] = *alarms_.begin();
    WorkerRecord* worker = find(id);
    set_alarm(*worker, alarm, forever);
    return {worker, alarm};
}

}  // namespace procpool::pool
