#pragma once

#include <array>
#include <list>
#include <optional>
#include <set>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "pool/actions.hpp"
#include "pool/rules.hpp"

namespace procpool::pool {

// Users see four states. The rules need to tell apart some kinds of starting and of busy.
enum class Stage {
    starting,
    successor,  // Starting, to take the place of a worker that still runs.
    idle,
    serving,  // Busy.
    loading,  // Busy with its first call, and perhaps not yet warm.
    tending,  // Busy with a chore that should be over in a moment.
    leaving,  // Busy, and to be retired when it comes back.
    stopping,
};

// What can come due for one worker.
enum class Alarm { proof, age, probe, chore, lease };

struct Worker {
    WorkerId id{};
    std::size_t slot = 0;
    Traits traits{};
    Stage stage = Stage::starting;
    std::uint64_t uses = 0;
    bool candidate = false;
    bool proven = false;  // It has replied, or lived for a second.
    bool leased = false;
    std::array<Time, 5> alarms{forever, forever, forever, forever, forever};

    [[nodiscard]] bool starting() const { return stage < Stage::idle; }
    [[nodiscard]] bool busy() const { return stage > Stage::idle && stage < Stage::stopping; }
};

// The workers, by stage, with their slots and alarms. It holds no policy.
class Roster {
public:
    // In the order in which they entered the stage.
    [[nodiscard]] std::list<Worker>& in(Stage stage) { return stages_[index(stage)]; }
    [[nodiscard]] const std::list<Worker>& in(Stage stage) const { return stages_[index(stage)]; }
    [[nodiscard]] std::size_t count(Stage stage) const { return in(stage).size(); }
    [[nodiscard]] std::size_t total() const { return workers_.size(); }
    [[nodiscard]] std::size_t busy() const;
    [[nodiscard]] Worker* find(WorkerId id);
    [[nodiscard]] const Worker& at(WorkerId id) const { return *workers_.at(id); }
    // Oldest first.
    [[nodiscard]] std::vector<WorkerId> ids() const;

    Worker& add(Stage stage, const Traits& traits);
    void move(Worker& worker, Stage stage);
    // With `keep_slot`, the next worker gets this one's slot, even if a lower one is free.
    void remove(Worker& worker, bool keep_slot);
    void forget_kept_slots() { kept_slots_.clear(); }

    // `forever` turns the alarm off.
    void set_alarm(Worker& worker, Alarm alarm, Time due);
    void clear_alarms(Worker& worker);
    [[nodiscard]] Time next_alarm() const;
    // Turns off the next alarm, and says whose it was.
    std::pair<Worker*, Alarm> take_alarm();

private:
    template <class Enum> static std::size_t index(Enum value) {
        return static_cast<std::size_t>(value);
    }
    std::size_t take_slot();

    std::array<std::list<Worker>, 8> stages_;
    std::unordered_map<WorkerId, std::list<Worker>::iterator> workers_;
    std::set<std::tuple<Time, WorkerId, Alarm>> alarms_;
    std::set<std::size_t> free_slots_;
    std::set<std::size_t> kept_slots_;
    std::uint64_t last_id_ = 0;
};

}  // namespace procpool::pool
