#pragma once

#include <cstdint>
#include <string>

namespace procpool {

// From the kernel's generator, so fit for secrets.
std::uint64_t random_number();

// 128 random bits, in hexadecimal.
std::string random_token();

// Always 18 digits, so that it fits any worker's integers and is no prefix of another.
std::string fresh_nonce();

}  // namespace procpool
