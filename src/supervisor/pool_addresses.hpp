#pragma once

#include <map>

#include "lending/pools.hpp"
#include "supervisor/listeners.hpp"

namespace procpool::supervisor {

// The listeners of --gateway and --listen. Each belongs to its address, not to a pool, so a reload
// that keeps the address never closes it.
class PoolAddresses : Pinned {
public:
    using Accepted = std::function<void(const std::string& address, Fd client)>;

    // `accepted` gets the clients of the gateways.
    PoolAddresses(Listeners& listeners, worker::Host& host, Accepted accepted)
        : listeners_(listeners), host_(host), accepted_(std::move(accepted)) {}

    // Does nothing for a pool with no address, or one that is open.
    Outcome open(const config::PoolSettings& pool);
    void close_unused(const lending::Pools& pools);
    // A stop takes no more clients from a listener that the next supervisor will get.
    void leave_to_next_supervisor();

private:
    enum class Kind { gateway, shared };

    Listeners& listeners_;
    worker::Host& host_;
    Accepted accepted_;
    std::map<std::string, Kind> open_;
};

}  // namespace procpool::supervisor
