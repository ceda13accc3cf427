#include "base/random.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <array>

#include "base/invariant.hpp"

namespace procpool {

std::uint64_t random_number() {
    // Fetched in batches, so that a nonce does not cost each call a system call.
    thread_local std::array<std::uint64_t, 32> batch;
    thread_local std::size_t left = 0;
    if (left == 0) {
        invariant(::getentropy(batch.data(), sizeof batch) == 0, "the kernel has random numbers");
        left = batch.size();
    }
    return batch[--left];
}

std::string random_token() {
    return fmt::format("{:016x}{:016x}", random_number(), random_number());
}

std::string fresh_nonce() {
    constexpr std::uint64_t least = 100'000'000'000'000'000;
    return std::to_string(least + random_number() % (9 * least));
}

}  // namespace procpool
