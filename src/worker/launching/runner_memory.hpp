#pragma once

#include <cstddef>

#include "base/fd.hpp"
#include "base/units.hpp"
#include "config/settings.hpp"

// A file in memory that the supervisor shares with the runner of one Python or Ruby function, as
// its descriptor 5. Only the pages that have been written to take any room.
namespace procpool::worker::runner_memory {

// A runner writes its stack at the file's offset, which is 0 when it is asked.
constexpr std::size_t stack_size = 256 * kibibyte;

// None if the pool's workers have no use for one.
Result<Fd> make(const config::PoolSettings& settings);

}  // namespace procpool::worker::runner_memory
