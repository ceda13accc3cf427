#include "lending/memory_gauge.hpp"

#include <algorithm>

#include "worker/procfs.hpp"

namespace procpool::lending {

io::Background::Job MemoryGauge::await_reading(io::Callback callback,
                                               const std::vector<pid_t>& detailed) {
    const auto known = [this](pid_t group) {
        return reading_.contains(group) && reading_.at(group).proportional;
    };
    if (io::now() < stale_at_ && std::ranges::all_of(detailed, known)) {
        callback();
        return {};
    }
    for (const pid_t group : detailed) wanted_[group].proportional = 0;
    auto job = std::make_shared<io::Callback>(std::move(callback));
    std::erase_if(awaiting_, [](const auto& each) { return each.expired(); });
    awaiting_.push_back(job);
    scan();
    return job;
}

std::uint64_t MemoryGauge::resident(pid_t group) const {
    if (group == 0) return 0;
    const auto found = reading_.find(group);
    if (found == reading_.end()) return worker::resident_bytes(group);  // It is newer than that.
    return found->second.leader + found->second.others;
}

std::uint64_t MemoryGauge::proportional(pid_t group) const {
    const auto found = reading_.find(group);
    return found != reading_.end() ? found->second.proportional.value_or(0) : 0;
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
    const auto read = [wanted = std::exchange(wanted_, {})] {
        Reading reading = wanted;
        for (const worker::ProcessEntry& each : worker::list_processes()) {
            Group& group = reading[each.group];
            (each.pid == each.group ? group.leader : group.others) += each.resident_bytes;
            if (group.proportional) *group.proportional += worker::proportional_bytes(each.pid);
        }
        return reading;
    };
    const auto take = [this, start = io::now(),
                       served = std::exchange(awaiting_, {})](Reading reading) {
        reading_ = std::move(reading);
        stale_at_ = io::now() + std::min<Duration>(10 * (io::now() - start), 1s);
        for (const auto& each : served) {
            if (const auto callback = each.lock()) (*callback)();
        }
        scan_ = {};
        if (!awaiting_.empty()) scan();
    };
    scan_ = thread_.run(read, take);
}

}  // namespace procpool::lending
