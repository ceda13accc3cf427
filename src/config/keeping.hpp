#pragma once

#include "config/settings.hpp"

// The settings of what outlives a supervisor.
namespace procpool::config {

constexpr std::string_view in_memory = ":memory:";

// Names the program that a pool runs. Journals and the file of kept calls store this text, so it
// may change only with their formats.
std::string identity_of(const PoolSettings& pool);

// Sets `keep_path`, once the socket is known. It stays empty if no pool keeps calls and no earlier
// supervisor has left any.
Outcome choose_keep_path(Settings& settings);

}  // namespace procpool::config
