#include "supervisor/descriptors.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/fd.hpp"

namespace procpool::supervisor {
namespace {

// Its three streams, the four ends of its kill pipes, the launcher's report, and a listener or its
// shared memory.
constexpr std::size_t per_worker = 9;
// Until it has been forked, we hold its own ends of its streams too.
constexpr std::size_t per_fork = 13;
// The files in /proc that show whether a stdio worker waits or has been killed. There is usually
// one.
constexpr std::size_t per_look = 2;
// As a worker, with the reports of its forks. In a reload there are two.
constexpr std::size_t per_template = 14;
// The loop, log, listeners, scrapes, and what a start needs for a moment.
constexpr std::size_t overhead = 40 + Descriptors::admin_extra;
constexpr std::size_t fewest_clients = 8;

}  // namespace

Descriptors::Descriptors() {
    rlimit limit{};
    ::getrlimit(RLIMIT_NOFILE, &limit);
    original_ = limit.rlim_cur;
    limit.rlim_cur = limit.rlim_max;
    limit_ = ::setrlimit(RLIMIT_NOFILE, &limit) == 0 ? limit.rlim_cur : original_;
    // Each time the kernel enlarges the table of a process with threads, that process stalls for
    // some 20 ms. So it is enlarged once, before there are any.
    const Fd highest(::fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC,
                             static_cast<int>(std::min<rlim_t>(limit_, 65536) - 1)));
}

Descriptors::Weight Descriptors::weigh(const config::PoolSettings& pool, std::size_t capacity) {
    const std::size_t workers = capacity + 1;  // With its one successor.
    const std::size_t retired =
        pool.rules.traits.shared() ? pool::Pool::most_draining * capacity : 0;
    // A confined template keeps each path open for its forks' rulesets.
    const std::size_t grants = pool.confinement ? pool.confinement->grants.size() + 1 : 0;
    return {
        .least =
            pool.preload ? workers * per_fork + 2 * (per_template + grants) : workers * per_worker,
        .extra = retired * per_worker + (pool.worker_socket ? 0 : (workers + retired) * per_look)};
}

Descriptors::Weight Descriptors::weigh(const config::Settings& settings) {
    Weight total;
    for (const auto& pool : settings.pools) total = total + weigh(pool, pool.rules.capacity());
    return total;
}

Descriptors::Weight Descriptors::weigh(const lending::Pools& pools) {
    Weight total;
    for (const auto& pool : pools.list()) {
        total = total + weigh(pool->settings(), pool->state().rules().capacity());
    }
    return total;
}

std::size_t Descriptors::spare(Weight pools) const {
    return limit_ - std::min<std::size_t>(limit_, overhead + pools.least);
}

std::size_t Descriptors::client_limit(Weight pools) const {
    // The extra is seldom used, so it gets at most half of what there is.
    const std::size_t left = spare(pools) - std::min(pools.extra, spare(pools) / 2);
    return std::clamp(left, fewest_clients, most_clients);
}

Outcome Descriptors::check(Weight pools) const {
    if (spare(pools) >= fewest_clients) return {};
    return Problem{fmt::format(
        "so many workers need {} open files, but the hard limit is {}; raise it (ulimit -Hn, or "
        "LimitNOFILE=), or lower --size and --max-overflow",
        overhead + pools.least + fewest_clients, limit_)};
}

Outcome Descriptors::check_reserve(Weight pools) const {
    if (spare(pools) >= client_limit(pools) + pools.extra) return {};
    return Problem{fmt::format(
        "with a hard limit of {} open files, very many clients could keep a worker from starting; "
        "raise it to {} (ulimit -Hn, or LimitNOFILE=)",
        limit_, overhead + pools.least + pools.extra + std::max(pools.extra, fewest_clients))};
}

}  // namespace procpool::supervisor
