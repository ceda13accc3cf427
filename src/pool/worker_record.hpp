#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "pool/actions.hpp"
#include "pool/rules.hpp"

namespace procpool::pool {

// Users see four states. The rules need to tell apart some kinds of starting and of busy.
enum class Stage {
    starting,
    successor,  // Starting, to take the place of a worker that still runs.
    idle,
    serving,   // Busy.
    loading,   // Busy with its first call. It may be cold, so no warm one retires in its favour.
    tending,   // Busy with a chore that should be over in a moment.
    leaving,   // Busy, and to be retired when it comes back.
    draining,  // The same for a shared worker. That may take days, so it has given up its place.
    stopping,
};

// What can come due for one worker.
enum class Alarm { proof, age, probe, chore, lease, slow };

// The callers that hold one worker. They mostly leave in the order in which they came.
class Holders {
public:
    [[nodiscard]] std::span<const Caller> all() const { return std::span(callers_).subspan(gone_); }
    [[nodiscard]] std::size_t size() const { return callers_.size() - gone_; }
    [[nodiscard]] bool empty() const { return size() == 0; }

    void add(const Caller& caller) { callers_.push_back(caller); }
    // Nothing, unless it held the worker.
    std::optional<Caller> remove(Ticket ticket) {
        const auto rest = std::span(callers_).subspan(gone_);
        const auto found = std::ranges::find(rest, ticket, &Caller::ticket);
        if (found == rest.end()) return std::nullopt;
        const Caller caller = std::exchange(*found, rest.front());
        if (++gone_ > size()) {
            callers_.erase(callers_.begin(), callers_.end() - static_cast<long>(size()));
            gone_ = 0;
        }
        return caller;
    }

private:
    std::vector<Caller> callers_;
    std::size_t gone_ = 0;
};

// What the rules know of one worker.
struct WorkerRecord {
    WorkerId id{};
    std::size_t slot = 0;
    std::optional<std::size_t> index{};
    Generation generation{};
    Traits traits{};
    Time started_at{};

    Stage stage = Stage::starting;
    Reason leaves_for{};  // Once it is due to be replaced.
    Holders holders{};
    std::size_t vacancies = 0;  // As the roster last counted them.
    std::uint64_t uses = 0;
    // It writes each answer before it begins the next call, so calls may be sent ahead to it.
    bool in_turn = false;
    std::size_t ahead = 0;  // As the roster last counted them.
    // When its present call began, if others may be sent after that one.
    std::optional<Time> leading_since{};
    std::optional<std::size_t> home{};  // The share of the keys that it serves.

    Duration lived{};     // Since it was ready, in the steps of its proof.
    bool proven = false;  // It has replied, or lived for a second.
    bool has_replied = false;
    bool was_leased = false;
    bool deserted = false;           // It is ending calls that nobody wants.
    std::uint64_t first_memory = 0;  // Its size when that was first read.
    bool probe_is_due = false;       // It came due while the worker was lent.
    std::array<Time, 6> alarms{forever, forever, forever, forever, forever, forever};

    [[nodiscard]] bool starting() const {
        return stage == Stage::starting || stage == Stage::successor;
    }
    [[nodiscard]] bool busy() const {
        return !starting() && stage != Stage::idle && stage != Stage::stopping;
    }
    // Whether it may be lent again.
    [[nodiscard]] bool staying() const {
        return stage != Stage::leaving && stage != Stage::draining && stage != Stage::stopping;
    }
    [[nodiscard]] bool spent() const { return !staying() && leaves_for == Reason::spent; }
};

}  // namespace procpool::pool
