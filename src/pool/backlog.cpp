#include "pool/backlog.hpp"

#include <algorithm>
#include <utility>

namespace procpool::pool {

Backlog::LineId Backlog::line_of(ClientId client, Priority priority) {
    return LineId{static_cast<std::uint64_t>(client) * priorities.size() +
                  static_cast<std::uint64_t>(priority)};
}

Backlog::LineId Backlog::line_of(const Caller& caller) {
    return line_of(caller.checkout.client, caller.checkout.priority);
}

template <class Visit> void Backlog::for_lines_of(ClientId client, Visit visit) {
    for (const Priority priority : priorities) {
        const auto found = lines_.find(line_of(client, priority));
        if (found == lines_.end()) continue;
        visit(found->first, found->second);
        changed_.push_back(found->first);
    }
}

void Backlog::set_limit(std::size_t places) {
    limit_ = std::max<std::size_t>(1, places);
    for (const auto& [id, line] : lines_) changed_.push_back(id);
}

bool Backlog::defer(const Caller& caller) {
    const Checkout& checkout = caller.checkout;
    if (checkout.client == ClientId{}) return false;
    if (!checkout.paused) {
        // One that will not wait must hear so now.
        if (checkout.patience.kind == Patience::Kind::none) return false;
        const auto found = lines_.find(line_of(caller));
        if (found == lines_.end()) return false;
        if (!found->second.has_deferred() && found->second.places < limit_) return false;
    }
    Line& line = lines_[line_of(caller)];
    line.paused = checkout.paused;
    (line.deferred ? *line.deferred : line.deferred.emplace()).push_back(caller);
    ++deferred_;
    if (const Time due = caller.named_deadline(caller.asked_at); due < forever) {
        deadlines_.emplace(due, caller.ticket, line_of(caller));
    }
    return true;
}

void Backlog::joined_queue(const Caller& caller) {
    if (caller.checkout.client != ClientId{}) ++lines_[line_of(caller)].places;
}

void Backlog::left_queue(const Caller& caller) {
    if (caller.checkout.client == ClientId{}) return;
    --lines_.at(line_of(caller)).places;
    changed_.push_back(line_of(caller));
}

void Backlog::pause(ClientId client, bool paused) {
    for_lines_of(client, [paused](LineId, Line& line) { line.paused = paused; });
}

void Backlog::urge(ClientId client, Ticket ticket) {
    for_lines_of(client, [ticket](LineId, Line& line) { line.urged = ticket; });
}

void Backlog::remove(ClientId client, Ticket ticket) {
    for_lines_of(client, [this, ticket](LineId id, Line&) { remove(id, ticket); });
}

void Backlog::remove(LineId id, Ticket ticket) {
    Line& line = lines_.at(id);
    if (!line.deferred) return;
    const auto found = std::ranges::lower_bound(*line.deferred, ticket, {}, &Caller::ticket);
    if (found == line.deferred->end() || found->ticket != ticket) return;
    forget_deadline(*found);
    line.deferred->erase(found);
    --deferred_;
}

std::optional<Caller> Backlog::take_due() {
    for (; !changed_.empty(); changed_.pop_back()) {
        const auto found = lines_.find(changed_.back());
        if (found == lines_.end()) continue;
        Line& line = found->second;
        if (!line.has_deferred()) {
            if (line.places == 0) lines_.erase(found);
            continue;
        }
        const Caller& caller = line.deferred->front();
        if (line.places >= limit_ || (line.paused && line.urged != caller.ticket)) continue;
        const Caller due = caller;
        forget_deadline(due);
        line.deferred->pop_front();
        --deferred_;
        return due;
    }
    return std::nullopt;
}

std::vector<Caller> Backlog::take_all() {
    std::vector<Caller> all;
    if (std::exchange(deferred_, 0) == 0) return all;
    for (auto& [id, line] : lines_) {
        if (!line.deferred) continue;
        all.insert(all.end(), line.deferred->begin(), line.deferred->end());
        line.deferred.reset();
        changed_.push_back(id);
    }
    deadlines_.clear();
    return all;
}

Time Backlog::next_deadline() const {
    return deadlines_.empty() ? forever : std::get<Time>(*deadlines_.begin());
}

Ticket Backlog::take_first_to_expire() {
    const auto [due, ticket, id] = *deadlines_.begin();
    remove(id, ticket);
    changed_.push_back(id);
    return ticket;
}

void Backlog::forget_deadline(const Caller& caller) {
    deadlines_.erase({caller.named_deadline(caller.asked_at), caller.ticket, line_of(caller)});
}

}  // namespace procpool::pool
