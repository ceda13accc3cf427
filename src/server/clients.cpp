#include "server/clients.hpp"

#include <algorithm>

namespace procpool::server {

void ReplyTo::deliver(std::string bytes) const {
    if (Connection* found = clients->find(connection)) found->answer(command, std::move(bytes));
}

void ReplyTo::request_was_sent() const {
    if (Connection* found = clients->find(connection)) found->release_request(command);
}

Clients::Clients(io::Loop& loop, io::Edges& edges, io::Log& log, Pools& pools, Run run)
    : loop_(loop),
      edges_(edges),
      log_(log),
      pools_(pools),
      run_(std::move(run)),
      graveyard_(loop),
      leases_(loop) {
    log_.follow([this](const io::Record& record) { publish(record); });
}

Clients::~Clients() {
    log_.follow({});
    while (!connections_.empty()) connections_.begin()->second->close();
}

void Clients::add(Fd socket, bool admin) {
    const ConnectionId id{++last_id_};
    connections_.emplace(id, std::make_unique<Connection>(*this, id, std::move(socket), admin));
}

void Clients::remove(const Connection& connection) {
    subscribers_.erase(connection.id());
    graveyard_.bury(std::move(connections_.extract(connection.id()).mapped()));
}

void Clients::left(ConnectionId id) {
    leases_.owner_left(id);
    if (connections_.empty() && none_left_) none_left_();
}

Connection* Clients::find(ConnectionId id) const {
    const auto found = connections_.find(id);
    return found == connections_.end() ? nullptr : found->second.get();
}

bool Clients::delivering() const {
    return std::ranges::any_of(connections_, [recently = io::now() - 1s](const auto& entry) {
        return entry.second->has_unsent_replies() && entry.second->last_progress() > recently;
    });
}

bool Clients::has_callers() const {
    return std::ranges::any_of(connections_,
                               [](const auto& entry) { return !entry.second->mode().admin; });
}

void Clients::bid_farewell() {
    for (const auto& entry : connections_) entry.second->bid_farewell();
}

void Clients::subscribe(Connection& connection) {
    connection.follow_events();
    subscribers_.insert(connection.id());
}

void Clients::publish(const io::Record& record) {
    if (subscribers_.empty()) return;
    const io::Fields fields = io::fields_of(record);
    for (const ConnectionId id : subscribers_) {
        if (!find(id)->send_event(fields)) ++lost_events_;
    }
}

// Of the connections that hold much, the one that has stood still longest. So clients that stall
// cannot crowd out a large request that is moving.
Connection& Clients::next_to_give_way() const {
    const auto holders = static_cast<std::size_t>(std::ranges::count_if(
        connections_, [](const auto& entry) { return entry.second->held() > 0; }));
    const std::size_t much = buffered_ / holders / 2;
    return *std::ranges::min_element(connections_, {}, [much](const auto& entry) {
                return entry.second->held() > much ? entry.second->last_progress() : forever;
            })->second;
}

void Clients::enforce_budget() {
    if (buffered_ <= budget_) return;
    while (buffered_ > budget_) next_to_give_way().shed();
    if (!warnings_.allows(io::now())) return;
    log_.event({.level = io::Level::warn,
                .event = "limit",
                .message = "--max-buffered was reached; stalled clients gave way"});
}

}  // namespace procpool::server
