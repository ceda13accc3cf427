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

// The connection that gives way is the one that has sat on the most bytes for longest, so clients
// that stall cannot crowd out a large request that is moving.
void Clients::enforce_budget() {
    if (buffered_ <= budget_) return;
    const Time now = io::now();
    const auto burden = [now](const auto& entry) {
        const Duration idle = now - entry.second->last_progress() + 10ms;
        return static_cast<double>(entry.second->held()) * static_cast<double>(idle.count());
    };
    while (buffered_ > budget_) std::ranges::max_element(connections_, {}, burden)->second->shed();
    if (now < quiet_until_) return;
    quiet_until_ = now + 10s;
    log_.event({.level = io::Level::warn,
                .event = "limit",
                .message = "--max-buffered was reached; the clients that held most gave way"});
}

}  // namespace procpool::server
