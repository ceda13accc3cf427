#pragma once

#include <map>
#include <memory>
#include <unordered_map>

#include "io/graveyard.hpp"
#include "server/listeners.hpp"
#include "server/pools.hpp"
#include "server/relay.hpp"

namespace procpool::server {

// The gateways' listeners and connections. A listener belongs to its address, not to a pool, so a
// reload that keeps the address never closes it.
class Gateways : Pinned {
public:
    // `has_room` says whether there are descriptors for another client.
    Gateways(io::Loop& loop, io::Edges& edges, Pools& pools, Listeners& listeners,
             std::function<bool()> has_room);

    // Does nothing for no address, or one that is open.
    Outcome open(const Address& address);
    void close_unused();

    [[nodiscard]] std::size_t connections() const { return relays_.size(); }

private:
    void accept(const std::string& address, Fd client);
    [[nodiscard]] std::shared_ptr<RunningPool> pool_at(const std::string& address) const;

    io::Loop& loop_;
    io::Edges& edges_;
    Pools& pools_;
    Listeners& listeners_;
    std::function<bool()> has_room_;
    std::map<std::string, std::unique_ptr<io::Listener>> open_;
    io::Graveyard<Relay> graveyard_;
    std::unordered_map<const Relay*, std::unique_ptr<Relay>> relays_;
};

}  // namespace procpool::server
