#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "base/fd.hpp"
#include "base/units.hpp"
#include "config/settings.hpp"

// A file in memory that the supervisor shares with the runner of one Python or Ruby function, as
// its descriptor 5. Only the pages that have been written to take any room.
namespace procpool::worker::runner_memory {

// A runner writes its stack at the file's offset, which is 0 when it is asked.
constexpr std::size_t stack_size = 256 * kibibyte;

// Then come these numbers. runners/runner_memory.py has the same layout.
struct Control {
    std::atomic<std::uint64_t> withdrawn;  // No call that was sent ahead may begin, up to this one.
    std::atomic<std::uint64_t> begun;      // The last such call that the runner has begun.
    std::atomic<std::uint64_t> room;  // How large a reply the runner may put at `message_start`.
};
constexpr std::size_t control_start = stack_size;
// The rest holds one large request, and then its reply. No machine has larger pages than the gap.
constexpr std::size_t message_start = control_start + 64 * kibibyte;

// None if the pool's workers have no use for one. Under `ulimit -f` it may be short.
Result<Fd> make(const config::PoolSettings& settings);

}  // namespace procpool::worker::runner_memory
