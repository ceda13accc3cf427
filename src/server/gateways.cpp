#include "server/gateways.hpp"

namespace procpool::server {

Gateways::Gateways(io::Loop& loop, io::Edges& edges, Pools& pools, Listeners& listeners,
                   std::function<bool()> has_room)
    : loop_(loop),
      edges_(edges),
      pools_(pools),
      listeners_(listeners),
      has_room_(std::move(has_room)),
      graveyard_(loop) {}

Outcome Gateways::open(const Address& address) {
    if (!address || open_.contains(address.text())) return {};
    auto listener = std::make_unique<io::Listener>(
        loop_, [this, text = address.text()](Fd client) { accept(text, std::move(client)); });
    if (const auto opened = listeners_.open(*listener, address); !opened) {
        return opened.problem().within("--gateway");
    }
    open_.emplace(address.text(), std::move(listener));
    return {};
}

void Gateways::close_unused() {
    std::erase_if(open_, [this](const auto& entry) { return !pool_at(entry.first); });
}

void Gateways::accept(const std::string& address, Fd client) {
    auto pool = pool_at(address);
    if (!pool) return;
    ++pool->stats().connections;
    if (!has_room_()) {
        pool->stats().count(Code::full);
        return pool->log_gateway_refusal({Code::full, "too many clients"});
    }
    auto relay = std::make_unique<Relay>(
        loop_, edges_, std::move(pool), std::move(client),
        [this](Relay& done) { graveyard_.bury(std::move(relays_.extract(&done).mapped())); });
    Relay& added = *relay;
    relays_.emplace(&added, std::move(relay));
    added.begin();
}

std::shared_ptr<RunningPool> Gateways::pool_at(const std::string& address) const {
    for (const auto& pool : pools_.list()) {
        if (pool->settings().gateway.text() == address) return pool;
    }
    return nullptr;
}

}  // namespace procpool::server
