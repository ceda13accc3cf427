#pragma once

#include <unordered_map>
#include <vector>

#include "io/background.hpp"
#include "lending/reading_queue.hpp"
#include "worker/worker.hpp"

namespace procpool::lending {

// The proportional size of workers' process groups, for reports. It takes milliseconds for each
// large process, so this has a thread of its own, and MemoryGauge never waits behind it. A reading
// is kept for ten times as long as it took, and at most for a second.
class PssGauge : Pinned {
public:
    explicit PssGauge(io::Loop& loop) : thread_(loop) {}

    // Calls back once they have a fresh reading, which may be now, unless the job is dropped first.
    [[nodiscard]] io::Background::Job await_reading(
        const std::vector<const worker::Worker*>& workers, io::Callback callback);
    // From the last reading, or 0 if it is not known.
    [[nodiscard]] std::uint64_t of(pid_t group) const;

private:
    using Reading = std::unordered_map<pid_t, std::uint64_t>;

    void scan();

    io::Background thread_;
    io::Background::Job scan_;
    Reading reading_;
    Time stale_at_{};
    // For the next scan.
    Reading wanted_;
    ReadingQueue awaiting_;
};

}  // namespace procpool::lending
