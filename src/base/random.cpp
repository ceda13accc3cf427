#include "base/random.hpp"

#include <unistd.h>

#include <array>

#include "base/invariant.hpp"

namespace procpool {

std::uint64_t random_number() {
    // Fetched in batches, so that a nonce does not cost each call a system call.
    static std::array<std::uint64_t, 32> batch;
    static std::size_t left = 0;
    if (left == 0) {
        invariant(::getentropy(batch.data(), sizeof batch) == 0, "the kernel has random numbers");
        left = batch.size();
    }
    return batch[--left];
}

}  // namespace procpool
