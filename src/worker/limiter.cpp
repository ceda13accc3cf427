#include "worker/limiter.hpp"

#include <fmt/format.h>

#include <map>

#include "base/units.hpp"
#include "worker/procfs.hpp"

namespace procpool::worker {
namespace {

constexpr Duration time_between_scans = 25ms;

struct Breach {
    Reason reason;
    std::string what;
};

std::optional<Breach> judge(const std::vector<pid_t>& members, const config::Limits& limits) {
    if (limits.processes > 0 && members.size() > limits.processes) {
        return Breach{Reason::process_limit,
                      fmt::format("had {} processes, past --process-limit {}", members.size(),
                                  limits.processes)};
    }
    const std::uint64_t size = limits.memory > 0 ? bytes_above(limits.memory, members) : 0;
    if (size == 0) return std::nullopt;
    return Breach{Reason::memory_limit,
                  fmt::format("grew to {:.1f}M, past --memory-limit {}",
                              static_cast<double>(size) / mebibyte, format_size(limits.memory))};
}

std::map<pid_t, Breach> find_breaches(const std::map<pid_t, config::Limits>& groups) {
    std::map<pid_t, Breach> breaches;
    for (const auto& [group, members] : list_groups()) {
        const auto limits = groups.find(group);
        if (limits == groups.end()) continue;
        if (auto breach = judge(members, limits->second))
            breaches.emplace(group, std::move(*breach));
    }
    return breaches;
}

}  // namespace

struct Limiter::Watched {
    pid_t group;
    config::Limits limits;
    Exceeded exceeded;
};

Limiter::Watch Limiter::watch(pid_t group, const config::Limits& limits, Exceeded exceeded) {
    if (limits.memory == 0 && limits.processes == 0) return {};
    auto watched = std::make_shared<Watched>(Watched{group, limits, std::move(exceeded)});
    watched_.push_back(watched);
    if (!scan_ && !timer_.pending()) timer_.set_after(time_between_scans);
    return watched;
}

void Limiter::scan() {
    std::erase_if(watched_, [](const auto& each) { return each.expired(); });
    if (watched_.empty()) return;
    std::map<pid_t, config::Limits> groups;
    for (const auto& each : watched_) groups[each.lock()->group] = each.lock()->limits;
    // Only those that were there before the scan: a later one may have the pid of an earlier.
    const auto tell = [this, scanned = watched_](const std::map<pid_t, Breach>& breaches) {
        for (const auto& each : scanned) {
            const auto watched = each.lock();
            const auto breach = watched ? breaches.find(watched->group) : breaches.end();
            if (breach != breaches.end()) {
                watched->exceeded(breach->second.reason, breach->second.what);
            }
        }
        scan_ = {};
        timer_.set_after(time_between_scans);
    };
    scan_ = thread_.run([groups = std::move(groups)] { return find_breaches(groups); }, tell);
}

}  // namespace procpool::worker
