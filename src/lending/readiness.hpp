#pragma once

#include "lending/running_pool.hpp"

namespace procpool::lending {

// Whether a load balancer should send calls to the pool. The problem quotes nothing that a worker
// wrote, so anyone may be told it.
Outcome check_ready(const RunningPool& pool);

}  // namespace procpool::lending
