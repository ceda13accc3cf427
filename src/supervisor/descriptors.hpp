#pragma once

#include <sys/resource.h>

#include <cstddef>

#include "base/result.hpp"
#include "config/settings.hpp"
#include "lending/pools.hpp"

namespace procpool::supervisor {

// Divides the limit on open files, so that clients can never keep a worker from starting.
class Descriptors {
public:
    static constexpr std::size_t most_clients = 65536;
    static constexpr std::size_t admin_extra = 16;  // Places that only the admin socket may take.

    // Raises the soft limit as far as it goes.
    Descriptors();

    // The soft limit as it was.
    [[nodiscard]] rlim_t original_limit() const { return original_; }
    // How many plain workers need as many descriptors as these pools, at their capacity.
    static std::size_t weigh(const config::PoolSettings& pool, std::size_t capacity);
    static std::size_t weigh(const config::Settings& settings);
    static std::size_t weigh(const lending::Pools& pools);

    [[nodiscard]] std::size_t client_limit(std::size_t workers) const;
    [[nodiscard]] Outcome check(std::size_t workers) const;

private:
    rlim_t original_ = 0;
    rlim_t limit_ = 0;
};

}  // namespace procpool::supervisor
