#pragma once

#include <string>

#include "server/clients.hpp"
#include "server/pools.hpp"

namespace procpool::server {

// In Prometheus's text format.
std::string render_metrics(const Pools& pools, const Clients& clients, const io::Log& log,
                           std::uint64_t refused_clients);

}  // namespace procpool::server
