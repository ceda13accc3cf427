#include "lending/pss_gauge.hpp"

#include <algorithm>

#include "worker/procfs.hpp"

namespace procpool::lending {

io::Background::Job PssGauge::await_reading(const std::vector<const worker::Worker*>& workers,
                                            io::Callback callback) {
    const auto known = [this](const worker::Worker* each) {
        return each->pid() == 0 || reading_.contains(each->pid());
    };
    if (io::now() < stale_at_ && std::ranges::all_of(workers, known)) {
        callback();
        return {};
    }
    for (const worker::Worker* each : workers) {
        if (each->pid() != 0) wanted_[each->pid()] = 0;
    }
    auto job = awaiting_.add(std::move(callback));
    scan();
    return job;
}

std::uint64_t PssGauge::of(pid_t group) const {
    const auto found = reading_.find(group);
    return found != reading_.end() ? found->second : 0;
}

void PssGauge::scan() {
    if (scan_ || awaiting_.empty()) return;
    const auto read = [wanted = std::exchange(wanted_, {})] {
        Reading reading = wanted;
        for (const worker::ProcessEntry& process : worker::list_processes()) {
            const auto group = reading.find(process.group);
            if (group != reading.end()) group->second += worker::proportional_bytes(process.pid);
        }
        return reading;
    };
    const auto take = [this, start = io::now(),
                       served = std::exchange(awaiting_, {})](Reading reading) {
        reading_ = std::move(reading);
        const Time now = io::now();
        stale_at_ = now + std::min<Duration>(10 * (now - start), 1s);
        served.call_all();
        scan_ = {};
        scan();
    };
    scan_ = thread_.run(read, take);
}

}  // namespace procpool::lending
