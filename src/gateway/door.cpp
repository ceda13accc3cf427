#include "gateway/door.hpp"

namespace procpool::gateway {

// One by one, since the end of one may bring a worker or a refusal to another.
Door::~Door() {
    while (!connections_.empty()) connections_.begin()->second->finish();
}

void Door::add(const std::string& address, Fd client) {
    Router& self = *this;
    auto connection =
        std::make_unique<GatewayConnection>(context_, self, address, std::move(client));
    GatewayConnection& added = *connection;
    connections_.emplace(&added, std::move(connection));
    added.begin();
}

void Door::turn_away(const std::string& address, Fd client) {
    const auto pool = pool_at(address);
    if (!pool) return;
    pool->records().connected();
    pool->records().count(Code::full);
    pool->records().closed_client({Code::full, "too many clients"});
    if (!pool->settings().gateway_http) return;
    io::discard_input(client.get());
    io::write_some(client.get(), http_refusal(Code::full));
}

void Door::stop() {
    std::vector<GatewayConnection*> all;
    all.reserve(connections_.size());
    for (const auto& entry : connections_) all.push_back(entry.second.get());
    for (GatewayConnection* connection : all) connection->take_no_more_requests();
}

std::shared_ptr<lending::RunningPool> Door::pool_at(const std::string& address) const {
    for (const auto& pool : context_.pools.list()) {
        if (pool->settings().gateway.text() == address) return pool;
    }
    return nullptr;
}

void Door::remove(GatewayConnection& connection) {
    graveyard_.bury(std::move(connections_.extract(&connection).mapped()));
}

}  // namespace procpool::gateway
