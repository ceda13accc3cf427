#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

// Journals store these, so they must never change.
namespace procpool::cli {

// XXH128 in hexadecimal, as xxh128sum prints it.
std::string digest_of(std::string_view bytes);

// XXH3 of each part, with that of the part before as its seed.
std::int64_t checksum_of(std::int64_t seed, std::initializer_list<std::string_view> parts);

}  // namespace procpool::cli
