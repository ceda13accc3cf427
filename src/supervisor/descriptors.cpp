#include "supervisor/descriptors.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/fd.hpp"

namespace procpool::supervisor {
namespace {

// Its three streams, both ends of its kill pipe, the launcher's report, and a listener.
constexpr std::size_t per_worker = 7;
// Until it has been forked, we hold its own ends of its streams too.
constexpr std::size_t per_fork = 9;
// As a worker, with the reports of its forks. In a reload there are two.
constexpr std::size_t per_template = 12;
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
    // some 20 ms. So it is enlarged once, now.
    const Fd highest(::fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC,
                             static_cast<int>(std::min<rlim_t>(limit_, 65536) - 1)));
}

std::size_t Descriptors::weigh(const config::PoolSettings& pool, std::size_t capacity) {
    const std::size_t workers = capacity + 1;  // With its one successor.
    if (!pool.preload) return workers;
    return (workers * per_fork + 2 * per_template + per_worker - 1) / per_worker;
}

std::size_t Descriptors::weigh(const config::Settings& settings) {
    std::size_t workers = 0;
    for (const auto& pool : settings.pools) workers += weigh(pool, pool.rules.capacity());
    return workers;
}

std::size_t Descriptors::weigh(const lending::Pools& pools) {
    std::size_t workers = 0;
    for (const auto& pool : pools.list()) {
        workers += weigh(pool->settings(), pool->state().rules().capacity());
    }
    return workers;
}

std::size_t Descriptors::client_limit(std::size_t workers) const {
    const std::size_t reserved = std::min<std::size_t>(limit_, overhead + workers * per_worker);
    return std::min<std::size_t>(most_clients, limit_ - reserved);
}

Outcome Descriptors::check(std::size_t workers) const {
    if (client_limit(workers) >= fewest_clients) return {};
    return Problem{fmt::format(
        "so many workers need {} open files, but the hard limit is {}; raise it (ulimit -Hn, or "
        "LimitNOFILE=), or lower --size and --max-overflow",
        overhead + workers * per_worker + fewest_clients, limit_)};
}

}  // namespace procpool::supervisor
