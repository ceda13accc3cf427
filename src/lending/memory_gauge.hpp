#pragma once

#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "io/background.hpp"

namespace procpool::lending {

// The memory of process groups. A group is found only by looking at every process, so a gauge has
// a thread of its own, and keeps a reading for ten times as long as it took, or at most a second.
class MemoryGauge : Pinned {
public:
    explicit MemoryGauge(io::Loop& loop) : thread_(loop) {}

    // Calls back once there is a fresh reading, which may be now, unless the job is dropped first.
    // It has the proportional size only of `detailed`, since that takes milliseconds for each.
    [[nodiscard]] io::Background::Job await_reading(io::Callback callback,
                                                    const std::vector<pid_t>& detailed = {});
    // Both are from the last reading. The second is 0 if it is not known.
    [[nodiscard]] std::uint64_t resident(pid_t group) const;
    [[nodiscard]] std::uint64_t proportional(pid_t group) const;
    // As resident(), but with the leader's own part read anew, if there is time for that.
    std::uint64_t estimate(pid_t group);

private:
    struct Group {
        std::uint64_t leader = 0;
        std::uint64_t others = 0;
        std::optional<std::uint64_t> proportional;
    };
    using Reading = std::unordered_map<pid_t, Group>;

    void scan();

    io::Background thread_;
    io::Background::Job scan_;
    Reading reading_;
    Time stale_at_{};
    Time next_estimate_{};
    // For the next scan.
    Reading wanted_;
    std::vector<std::weak_ptr<io::Callback>> awaiting_;
};

}  // namespace procpool::lending
