#include "lending/memory_gauge.hpp"

#include "worker/procfs.hpp"

namespace procpool::lending {

io::Background::Job MemoryGauge::await_reading(io::Callback callback) {
    if (io::now() < stale_at_) {
        callback();
        return {};
    }
    auto job = awaiting_.add(std::move(callback));
    scan();
    return job;
}

std::uint64_t MemoryGauge::of(pid_t group) const {
    if (group == 0) return 0;
    const auto found = reading_.find(group);
    if (found == reading_.end()) return worker::resident_bytes(group);  // It is newer than that.
    return found->second.leader + found->second.others;
}

std::uint64_t MemoryGauge::estimate(pid_t group) {
    const Time now = io::now();
    if (now >= stale_at_) scan();
    Group& known = reading_[group];
    if (now >= next_estimate_) {
        known.leader = worker::resident_bytes(group);
        next_estimate_ = now + 10 * (io::now() - now);
    }
    return known.leader + known.others;
}

void MemoryGauge::scan() {
    if (scan_) return;
    const auto read = [] {
        Reading reading;
        for (const auto& each : worker::list_processes()) {
            Group& group = reading[each.group];
            (each.pid == each.group ? group.leader : group.others) += each.resident_bytes;
        }
        return reading;
    };
    scan_ = scans_.run(read, [this, start = io::now()](Reading reading) {
        scan_ = {};
        reading_ = std::move(reading);
        stale_at_ = start + std::min<Duration>(10 * (io::now() - start), 1s);
        std::exchange(awaiting_, {}).call_all();
    });
}

}  // namespace procpool::lending
