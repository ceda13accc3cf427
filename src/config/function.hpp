#pragma once

#include "config/settings.hpp"

namespace procpool::config {

// In a command, where the runner has been written for that worker.
constexpr std::string_view runner_placeholder = "%{runner}";

// From FILE:NAME.
Result<Function> parse_function(const std::string& text);

// Gives a pool that has a function the command and the framing that run it.
void use_runner(PoolSettings& pool);

}  // namespace procpool::config
