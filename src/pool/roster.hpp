#pragma once

#include <array>
#include <list>
#include <optional>
#include <set>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "pool/worker_record.hpp"

namespace procpool::pool {

// The workers, by stage, with their numbers and alarms. It holds no policy.
class Roster {
public:
    using List = std::list<WorkerRecord>;

    // In the order in which they entered the stage.
    [[nodiscard]] List& in(Stage stage) { return stages_[position(stage)]; }
    [[nodiscard]] const List& in(Stage stage) const { return stages_[position(stage)]; }
    [[nodiscard]] std::size_t count(Stage stage) const { return in(stage).size(); }
    [[nodiscard]] std::size_t total() const { return workers_.size(); }
    // Neither of these counts those that are draining.
    [[nodiscard]] std::size_t busy() const;
    [[nodiscard]] std::size_t in_place() const { return total() - count(Stage::draining); }
    [[nodiscard]] WorkerRecord* find(WorkerId id);
    [[nodiscard]] const WorkerRecord& at(WorkerId id) const { return *workers_.at(id); }
    [[nodiscard]] bool stays(WorkerId id) const {
        return workers_.contains(id) && at(id).staying();
    }
    // Oldest first.
    [[nodiscard]] std::vector<WorkerId> ids() const;

    // Of the shared workers that are lent and can take more holders, the one with the fewest.
    [[nodiscard]] WorkerRecord* least_shared();
    // How many more holders those workers can take in all.
    [[nodiscard]] std::size_t vacancies() const { return vacancies_; }
    // The calls that have been sent ahead, and have not begun.
    [[nodiscard]] std::size_t ahead() const { return ahead_; }
    // To be called when a worker's holders have changed.
    void recount(WorkerRecord& worker);

    // Gives it an id and a slot.
    WorkerRecord& add(WorkerRecord worker);
    void move(WorkerRecord& worker, Stage stage);
    // With `keep_numbers`, the next worker gets its slot and index, even if lower ones are free.
    void remove(WorkerRecord& worker, bool keep_numbers);
    void forget_kept_numbers();
    // A free index below `limit`; or else one that only a successor or a leaving worker has.
    std::optional<std::size_t> take_index(std::size_t limit);

    // `forever` turns the alarm off.
    void set_alarm(WorkerRecord& worker, Alarm alarm, Time due);
    // The same, unless it is set to ring sooner.
    void set_alarm_if_sooner(WorkerRecord& worker, Alarm alarm, Time due) {
        if (due < worker.alarms[position(alarm)]) set_alarm(worker, alarm, due);
    }
    void clear_alarms(WorkerRecord& worker);
    [[nodiscard]] Time next_alarm() const;
    // Turns off the next alarm, and says whose it was.
    std::pair<WorkerRecord*, Alarm> take_alarm();

private:
    template <class Enum> static std::size_t position(Enum value) {
        return static_cast<std::size_t>(value);
    }
    std::size_t take_slot();

    std::array<List, 9> stages_;
    std::unordered_map<WorkerId, List::iterator> workers_;
    std::set<std::tuple<Time, WorkerId, Alarm>> alarms_;
    std::set<std::pair<std::size_t, WorkerId>> shared_;  // By the number of holders.
    std::size_t vacancies_ = 0;
    std::size_t ahead_ = 0;
    std::set<std::size_t> free_slots_;
    std::set<std::size_t> kept_slots_;
    std::set<std::size_t> kept_indexes_;
    std::uint64_t last_id_ = 0;
};

}  // namespace procpool::pool
