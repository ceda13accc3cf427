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

    struct Weight {
        std::size_t least = 0;  // Without so many, the pools are refused.
        // For retired workers that still serve, and for files in /proc. A low limit may not cover
        // it.
        std::size_t extra = 0;

        Weight operator+(Weight other) const { return {least + other.least, extra + other.extra}; }
    };

    // Raises the soft limit as far as it goes.
    Descriptors();

    // The soft limit as it was.
    [[nodiscard]] rlim_t original_limit() const { return original_; }
    // What these pools take at their capacity.
    static Weight weigh(const config::PoolSettings& pool, std::size_t capacity);
    static Weight weigh(const config::Settings& settings);
    static Weight weigh(const lending::Pools& pools);

    [[nodiscard]] std::size_t client_limit(Weight pools) const;
    [[nodiscard]] Outcome check(Weight pools) const;
    // Advice, if the limit is too low to reserve all that the pools may come to take.
    [[nodiscard]] Outcome check_reserve(Weight pools) const;

private:
    // What is left for clients and for the extra.
    [[nodiscard]] std::size_t spare(Weight pools) const;

    rlim_t original_ = 0;
    rlim_t limit_ = 0;
};

}  // namespace procpool::supervisor
