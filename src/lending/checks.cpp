#include "lending/checks.hpp"

namespace procpool::lending {

Outcome check_lendable(const config::PoolSettings& settings) {
    if (!settings.listen) return {};
    return Problem{"the workers of pool " + settings.name +
                   " share one listener, and are not lent; connect to " + settings.listen.text()};
}

Outcome check_request(const config::PoolSettings& settings, std::string_view request) {
    if (!settings.worker_socket) return settings.framing.check(request);
    if (settings.listen) return check_lendable(settings);
    return Problem{"the workers of pool " + settings.name +
                   " are servers; connect to the address that CHECKOUT gives, or to the gateway"};
}

Outcome check_ready(const RunningPool& pool, ColdPool cold) {
    if (pool.state().stopping()) return Problem{"pool " + pool.name() + " is stopping"};
    const pool::Counts counts = pool.state().counts();
    if (counts.idle + counts.busy > 0) return {};
    const pool::Rules& rules = pool.state().rules();
    const bool is_cold = rules.size == 0 && rules.capacity() > 0 && !pool.state().backing_off();
    if (is_cold && cold == ColdPool::ready) return {};
    return Problem{"pool " + pool.name() + " has no idle or busy worker"};
}

}  // namespace procpool::lending
