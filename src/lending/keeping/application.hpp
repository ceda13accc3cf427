#pragma once

#include "config/settings.hpp"
#include "lending/keeping/kept_table.hpp"

// How a call is written down.
namespace procpool::lending {

constexpr std::size_t longest_once_key = 256;

// The entry that it would have, without a token. `seed` is the table's.
Result<KeptEntry, Failure> entry_for(const config::PoolSettings& pool, const Order& order,
                                     std::uint64_t seed);
// For a stream that has a key.
Failure cannot_keep_stream();
// Whether it must not be stored.
bool has_secret(const Order& order);

std::string fresh_token(std::string_view pool);
std::string_view pool_of_token(std::string_view token);

}  // namespace procpool::lending
