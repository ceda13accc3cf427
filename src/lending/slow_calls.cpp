#include "lending/slow_calls.hpp"

#include <fmt/format.h>

#include "base/text.hpp"
#include "base/units.hpp"

namespace procpool::lending {

SlowCalls::SlowCalls(io::Loop& loop, io::Log& log, std::string pool)
    : log_(log), pool_(std::move(pool)), timer_(loop, [this] { report(); }) {}

void SlowCalls::begin(pool::Ticket ticket, pid_t pid, Duration limit, std::string id) {
    if (limit >= forever) return;
    const Time due = io::now() + limit;
    // At the end, unless a reload has lowered the limit.
    auto place = running_.end();
    while (place != running_.begin() && std::prev(place)->due > due) --place;
    places_[ticket] = running_.insert(place, {ticket, pid, limit, due, std::move(id)});
    if (due < timer_.due()) timer_.set(due);
}

void SlowCalls::describe(pool::Ticket ticket, std::string_view request) {
    constexpr std::size_t more_than_is_quoted = 128;
    const auto found = places_.find(ticket);
    if (found == places_.end() || !found->second->request.empty()) return;
    found->second->request = request.substr(0, more_than_is_quoted);
}

void SlowCalls::end(pool::Ticket ticket) {
    if (const auto found = places_.extract(ticket)) running_.erase(found.mapped());
}

void SlowCalls::report() {
    for (const Time now = io::now(); !running_.empty() && running_.front().due <= now;) {
        const Running& slow = running_.front();
        log_.event({.level = io::Level::warn,
                    .event = "slow",
                    .pool = pool_,
                    .pid = slow.pid,
                    .message = fmt::format("has run for {}: {}", format_duration(slow.limit),
                                           quote(slow.request)),
                    .id = slow.id});
        end(slow.ticket);
    }
    if (!running_.empty()) timer_.set(running_.front().due);
}

}  // namespace procpool::lending
