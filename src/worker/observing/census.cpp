#include "worker/observing/census.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/units.hpp"
#include "worker/observing/procfs.hpp"

namespace procpool::worker {
namespace {

constexpr Duration time_between_rounds = 25ms;
// A group that has not run is measured this often all the same, since a list of children can miss
// one while others exit.
constexpr Duration oldest_reading = 1s;
// Each takes milliseconds, for which the limits have to wait.
constexpr std::size_t most_proportional_in_round = 8;

// Many libraries start a thread for each core, in each process.
std::size_t thread_limit(const config::Limits& limits) {
    return std::max<std::size_t>(1024, 64 * limits.processes);
}

// Each descriptor takes a system call, and a server may have very many.
std::size_t most_files(bool confined) { return confined ? 10'000 : 1000; }

bool has_limit(const config::Limits& limits) { return limits.memory > 0 || limits.processes > 0; }

}  // namespace

Census::Watch Census::watch(pid_t group, const config::Limits& limits, Exceeded exceeded,
                            bool confined) {
    auto* made = new Group{
        .reading = {limits, confined}, .exceeded = std::move(exceeded), .known_after = rounds_};
    groups_[group] = made;
    if (has_limit(limits)) want_round();
    return {made, [this, group](const Group* ended) {
                if (find(group) == ended) groups_.erase(group);
                delete ended;
            }};
}

Census::Group* Census::find(pid_t group) const {
    const auto found = groups_.find(group);
    return found == groups_.end() ? nullptr : found->second;
}

// ---- Questions

io::Background::Job Census::await_reading(std::vector<pid_t> groups, Detail detail,
                                          io::Callback callback) {
    auto job = std::make_shared<io::Callback>(std::move(callback));
    requests_.push_back({std::move(groups), detail, rounds_, job});
    timer_.set_after({});
    return job;
}

std::uint64_t Census::resident(pid_t group) const {
    const Group* known = find(group);
    if (known != nullptr && known->resident_in > 0) return known->reading.usage.resident;
    return resident_bytes(group);
}

std::uint64_t Census::proportional(pid_t group) const {
    const Group* known = find(group);
    return known != nullptr ? known->reading.proportional : 0;
}

std::uint64_t Census::estimate(pid_t group) {
    Group* known = find(group);
    if (known == nullptr) return resident_bytes(group);
    known->wanted = true;
    want_round();
    Usage& usage = known->reading.usage;
    if (const Time now = io::now(); now >= next_estimate_) {
        usage.resident -= std::exchange(usage.leader_resident, resident_bytes(group));
        usage.resident += usage.leader_resident;
        next_estimate_ = now + 10 * (io::now() - now);
    }
    return usage.resident;
}

io::Background::Job Census::ask_if_asleep(pid_t group, std::function<void(bool)> done) {
    std::vector<pid_t> others;
    for (const auto& [pid, known] : groups_) {
        if (pid != group) others.push_back(pid);
    }
    return thread_.run([=] { return are_asleep(find_members({group}, others)[group]); },
                       std::move(done));
}

// ---- Rounds

void Census::want_round() {
    if (!timer_.pending()) timer_.set_after(time_between_rounds);
}

void Census::begin_round() {
    if (round_) return want_round();
    Readings readings;
    std::size_t proportional = 0;
    for (const Request& request : requests_) {
        for (auto pid = request.groups.rbegin(); pid != request.groups.rend(); ++pid) {
            const bool slow = request.detail == Detail::proportional;
            if (slow && ++proportional > most_proportional_in_round) break;
            if (const Group* group = find(*pid)) {
                readings.emplace(*pid, group->reading).first->second.wants_proportional |= slow;
            }
        }
    }
    std::vector<pid_t> others;
    for (const auto& [pid, group] : groups_) {
        if (std::exchange(group->wanted, false) || has_limit(group->reading.limits)) {
            readings.emplace(pid, group->reading);
        }
        if (!readings.contains(pid)) others.push_back(pid);
    }
    if (readings.empty() && requests_.empty()) return;
    ++rounds_;
    round_ = thread_.run([readings = std::move(readings),
                          others = std::move(others)] { return measure(readings, others); },
                         [this](Readings measured) { end_round(measured); });
}

Census::Readings Census::measure(Readings readings, const std::vector<pid_t>& other_workers) {
    const Time now = io::now();
    std::vector<pid_t> changed;
    std::vector<pid_t> others = other_workers;
    for (const auto& [pid, reading] : readings) {
        const bool same = now < reading.measured_at + oldest_reading && reading.times_unseen == 0 &&
                          !has_run(reading.usage.members);
        (same ? others : changed).push_back(pid);
    }
    std::ranges::sort(others);
    auto members = changed.empty() ? std::map<pid_t, Members>() : find_members(changed, others);
    for (const pid_t pid : changed) {
        Reading& reading = readings.at(pid);
        const Usage& usage = reading.usage = measure_usage(
            pid, std::move(members[pid]), reading.limits.memory, most_files(reading.confined));
        reading.measured_at = now;
        const bool unseen = usage.hidden || (reading.confined && usage.files_hidden);
        reading.times_unseen = unseen ? std::min(reading.times_unseen + 1, 2) : 0;
    }
    for (auto& [pid, reading] : readings) {
        if (reading.wants_proportional) {
            reading.proportional = proportional_bytes(reading.usage.members);
        }
    }
    return readings;
}

void Census::end_round(Readings& readings) {
    round_ = {};
    for (auto& [pid, reading] : readings) {
        Group* group = find(pid);
        // One that came during the round may have the pid of one that went.
        if (group == nullptr || group->known_after == rounds_) continue;
        group->resident_in = rounds_;
        if (std::exchange(reading.wants_proportional, false)) group->proportional_in = rounds_;
        group->reading = std::move(reading);
        // A copy, since the callback may end the watch.
        if (has_limit(group->reading.limits)) enforce(group->reading, Exceeded(group->exceeded));
    }
    answer_requests();
    requests_.empty() ? want_round() : begin_round();
}

void Census::answer_requests() {
    for (auto request = requests_.begin(); request != requests_.end();) {
        const auto is_measured = [&](pid_t pid) {
            const Group* group = find(pid);
            const bool slow = request->detail == Detail::proportional;
            return group == nullptr ||
                   (slow ? group->proportional_in : group->resident_in) > request->after_round;
        };
        auto& groups = request->groups;
        while (!groups.empty() && is_measured(groups.back())) groups.pop_back();
        const auto callback = request->callback.lock();
        const bool over = !callback || groups.empty();
        request = over ? requests_.erase(request) : std::next(request);
        if (over && callback) (*callback)();
    }
}

void Census::enforce(const Reading& reading, const Exceeded& exceeded) {
    const config::Limits& limits = reading.limits;
    const Usage& usage = reading.usage;
    if (limits.processes > 0 && usage.members.size() > limits.processes) {
        exceeded(Reason::process_limit, fmt::format("had {} processes, past --process-limit {}",
                                                    usage.members.size(), limits.processes));
    } else if (limits.processes > 0 && usage.threads > thread_limit(limits)) {
        exceeded(Reason::process_limit,
                 fmt::format("had {} threads, past the {} that --process-limit {} allows",
                             usage.threads, thread_limit(limits), limits.processes));
    } else if (usage.held > limits.memory) {
        exceeded(Reason::memory_limit, fmt::format("grew to {:.1f}M, past --memory-limit {}",
                                                   static_cast<double>(usage.held) / mebibyte,
                                                   format_size(limits.memory)));
    } else if (reading.confined && usage.too_many_files) {
        exceeded(Reason::memory_limit,
                 fmt::format("had more than the {} open files that --memory-limit allows under "
                             "--sandbox",
                             most_files(true)));
    } else if (reading.times_unseen > 1) {  // Once can be a process in the midst of an exec.
        const bool memory = limits.memory > 0;
        exceeded(memory ? Reason::memory_limit : Reason::process_limit,
                 fmt::format("hid a process from /proc, so --{}-limit could not hold; it must not "
                             "clear PR_SET_DUMPABLE, or run a set-user-ID or unreadable program",
                             memory ? "memory" : "process"));
    }
}

}  // namespace procpool::worker
