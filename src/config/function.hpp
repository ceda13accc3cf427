#pragma once

#include <vector>

#include "config/settings.hpp"

namespace procpool::config {

// In a command, where the runner has been written for that worker.
constexpr std::string_view runner_placeholder = "%{runner}";

// From FILE:NAME.
Result<Function> parse_function(const std::string& text);

// Gives a pool that has a function the command and the framing that run it.
void use_runner(PoolSettings& pool);

// Whether the pool is preloaded by a runner that calls the shim itself, and so is not watched.
bool forks_itself(const PoolSettings& pool);

// The parameters that a call may have. Empty if only the worker knows.
std::vector<std::string_view> known_parameters(const PoolSettings& pool);

// In every pool, the parameter that is never stored. A client may not know its pool's settings, so
// this cannot be one of them.
constexpr std::string_view secret_parameter = "password";

// What must be written into the directory of a pool's worker or template. The first is what runs.
std::vector<Script> scripts_of(const PoolSettings& pool);

}  // namespace procpool::config
