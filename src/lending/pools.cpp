#include "lending/pools.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/text.hpp"
#include "base/units.hpp"
#include "lending/loan.hpp"

namespace procpool::lending {

Pools::Pools(worker::Host& host, io::Callback all_stopped)
    : host_(host), all_stopped_(std::move(all_stopped)), sweep_(host.loop, [this] { sweep(); }) {}

RunningPool& Pools::add(config::PoolSettings settings) {
    return *named_.emplace_back(
        std::make_shared<RunningPool>(host_, std::move(settings), [this] { sweep_.schedule(); }));
}

void Pools::remove(std::string_view name, Time deadline) {
    removed_.push_back(find(name));
    std::erase(named_, removed_.back());
    removed_.back()->stop(deadline);
}

void Pools::stop_all(Time deadline) {
    stopping_ = true;
    for (const List& pools : {named_, removed_}) {
        for (const auto& pool : pools) pool->stop(deadline);
    }
    sweep_.schedule();
}

bool Pools::replace(pid_t pid, bool at_once, const Done& done) {
    const auto has_it = [&](const auto& pool) { return pool->replace(pid, at_once, done); };
    return std::ranges::any_of(named_, has_it) || std::ranges::any_of(removed_, has_it);
}

void Pools::sweep() {
    const auto empty = [](const auto& pool) { return pool->crew().empty(); };
    std::erase_if(removed_, empty);
    if (stopping_ && removed_.empty() && std::ranges::all_of(named_, empty)) all_stopped_();
}

std::shared_ptr<RunningPool> Pools::find(std::string_view name) const {
    const auto found =
        std::ranges::find_if(named_, [&](const auto& pool) { return pool->name() == name; });
    return found == named_.end() ? nullptr : *found;
}

Failure Pools::no_pool(std::string_view name) const {
    std::vector<std::string_view> names;
    for (const auto& pool : named_) names.push_back(pool->name());
    return {Code::no_pool, fmt::format("there is no pool {}; the pools are: {}", quote(name),
                                       fmt::join(names, ", "))};
}

Result<const worker::Worker*> Pools::find_worker(std::string_view id_or_pid) const {
    bool waits = false;
    for (const auto& pool : named_) {
        for (const Loan* loan : pool->loans()) {
            if (id_or_pid.empty() || loan->trace().id != id_or_pid) continue;
            if (loan->running()) return &loan->worker();
            waits = true;
        }
    }
    const auto pid = parse_count(id_or_pid, 1, std::numeric_limits<pid_t>::max());
    for (const auto& pool : pid ? named_ : List()) {
        if (const Member* member = pool->crew().find(static_cast<pid_t>(*pid))) {
            return member->worker.get();
        }
    }
    if (waits) return Problem{"call " + quote(id_or_pid) + " still waits for a worker"};
    return Problem{quote(id_or_pid) +
                   " is neither the id of a running call nor a worker's pid; `procpool calls` "
                   "lists both"};
}

void Pools::pause(pool::ClientId client, bool paused) {
    for (const auto& pool : named_) pool->pause(client, paused);
}

std::size_t Pools::max_request() const {
    std::size_t largest = 0;
    for (const auto& pool : named_) {
        largest = std::max(largest, pool->settings().framing.max_request);
    }
    return largest;
}

}  // namespace procpool::lending
