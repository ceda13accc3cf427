#pragma once

#include <string_view>

#include "base/result.hpp"
#include "pool/checkout.hpp"

// The options of a checkout, as callers write them at any door.
namespace procpool::lending {

Result<pool::Priority> parse_priority(std::string_view word);
std::uint64_t hash_key(std::string_view key);

}  // namespace procpool::lending
