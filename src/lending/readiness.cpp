#include "lending/readiness.hpp"

namespace procpool::lending {

Outcome check_ready(const RunningPool& pool) {
    if (pool.state().stopping()) return Problem{"pool " + pool.name() + " is stopping"};
    const pool::Census census = pool.state().census();
    if (census.idle + census.busy > 0) return {};
    return Problem{"pool " + pool.name() + " has no idle or busy worker"};
}

}  // namespace procpool::lending
