#pragma once

#include <unordered_map>

#include "io/background.hpp"
#include "lending/reading_queue.hpp"

namespace procpool::lending {

// The resident memory of process groups. A group is found only by looking at every process, so that
// is done in the background, and a reading is kept for ten times as long as it took.
class MemoryGauge : Pinned {
public:
    explicit MemoryGauge(io::Background& scans) : scans_(scans) {}

    // Calls back once there is a fresh reading, which may be now, unless the job is dropped first.
    [[nodiscard]] io::Background::Job await_reading(io::Callback callback);
    // From the last reading.
    [[nodiscard]] std::uint64_t of(pid_t group) const;
    // The same, but with the leader's own part read anew, if there is time for that.
    std::uint64_t estimate(pid_t group);

private:
    struct Group {
        std::uint64_t leader = 0;
        std::uint64_t others = 0;
    };
    using Reading = std::unordered_map<pid_t, Group>;

    void scan();

    io::Background& scans_;
    io::Background::Job scan_;
    ReadingQueue awaiting_;
    Reading reading_;
    Time stale_at_{};
    Time next_estimate_{};
};

}  // namespace procpool::lending
