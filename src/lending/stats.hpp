#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>

#include "base/reason.hpp"
#include "base/time.hpp"
#include "procpool/error.hpp"

namespace procpool::lending {

struct Histogram {
    static constexpr auto bounds =
        std::to_array<Duration>({100us, 250us, 500us, 1ms, 2500us, 5ms, 10ms, 25ms, 50ms, 100ms,
                                 250ms, 500ms, 1s, 2500ms, 5s, 10s, 30s, 60s});

    std::array<std::uint64_t, bounds.size() + 1> buckets{};  // Not cumulative.
    std::uint64_t count = 0;
    Duration sum{};

    void observe(Duration duration) {
        ++buckets[static_cast<std::size_t>(std::ranges::lower_bound(bounds, duration) -
                                           bounds.begin())];
        ++count;
        sum += duration;
    }
};

// What one pool has done since it began.
struct Stats {
    Histogram waits;   // One for each checkout that got a worker.
    Histogram calls;   // One for each CALL or SEND that reached a worker.
    Histogram relays;  // One for each gateway connection that had a worker.
    std::uint64_t connections = 0;
    std::uint64_t starts = 0;
    std::uint64_t failed_starts = 0;
    std::array<std::uint64_t, reason_names.size()> retirements{};
    std::map<Code, std::uint64_t> errors;

    void count(Reason reason) { ++retirements.at(static_cast<std::size_t>(reason)); }
    void count(Code code) { ++errors[code]; }

    [[nodiscard]] std::uint64_t of(Reason reason) const {
        return retirements.at(static_cast<std::size_t>(reason));
    }
    [[nodiscard]] std::uint64_t of(Code code) const {
        return errors.contains(code) ? errors.at(code) : 0;
    }
};

}  // namespace procpool::lending
