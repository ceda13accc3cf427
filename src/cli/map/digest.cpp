#include "cli/map/digest.hpp"

#include <fmt/format.h>

#define XXH_INLINE_ALL  // So that no command has another library to load.
#include <xxhash.h>

namespace procpool::cli {

std::string digest_of(std::string_view bytes) {
    const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
    return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

std::int64_t checksum_of(std::int64_t seed, std::initializer_list<std::string_view> parts) {
    auto hash = static_cast<XXH64_hash_t>(seed);
    for (const std::string_view part : parts) {
        hash = XXH3_64bits_withSeed(part.data(), part.size(), hash);
    }
    return static_cast<std::int64_t>(hash);
}

}  // namespace procpool::cli
