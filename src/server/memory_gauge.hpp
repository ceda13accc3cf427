#pragma once

#include <unordered_map>

#include "io/loop.hpp"
#include "worker/procfs.hpp"

namespace procpool::server {

// The resident memory of process groups.
class MemoryGauge {
public:
    // A group is found only by looking at every process, so a reading is kept for long enough
    // that measuring takes no more than a tenth of the time.
    std::uint64_t measure(pid_t group) {
        if (const Time start = io::now(); start >= stale_at_) {
            bytes_.clear();
            for (const auto& each : worker::list_processes()) {
                bytes_[each.group] += each.resident_bytes;
            }
            stale_at_ = start + 10 * (io::now() - start);
        }
        const auto found = bytes_.find(group);
        return group == 0 || found == bytes_.end() ? 0 : found->second;
    }

private:
    std::unordered_map<pid_t, std::uint64_t> bytes_;
    Time stale_at_{};
};

}  // namespace procpool::server
