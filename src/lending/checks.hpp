#pragma once

#include "lending/running_pool.hpp"

// Whether a pool can do what a client wants of it. Each problem is for that client.
namespace procpool::lending {

// Refuses any checkout from a pool with --listen.
Outcome check_lendable(const config::PoolSettings& settings);
// Refuses what the pool's stdio workers could not be sent, and any request to a socket worker.
Outcome check_request(const config::PoolSettings& settings, std::string_view request);

// How to count a pool of size 0 that has no worker, but could start one.
enum class ColdPool { not_ready, ready };

// Whether a load balancer should send calls to the pool. The problem quotes nothing that a worker
// wrote, so anyone may be told it.
Outcome check_ready(const RunningPool& pool, ColdPool cold);

}  // namespace procpool::lending
