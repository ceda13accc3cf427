#pragma once

#include "base/result.hpp"
#include "config/needs.hpp"
#include "config/settings.hpp"

namespace procpool::config {

struct Mistake {
    std::string_view key;  // The one to change first.
    std::string message;
};

// Whether the command or a variable has the text.
bool mentions(const PoolSettings& pool, std::string_view text);

// Whether its settings let all workers be forks of one process.
bool could_preload(const PoolSettings& pool);

// Looks for settings that are each well-formed, but cannot work together or on this machine.
std::optional<Mistake> find_mistake(const PoolSettings& pool, const std::vector<Need>& needs);

// Refuses an address that is too long, or given twice.
Outcome check_addresses(const Settings& settings);

// For a pool or a caller. Names go into metric labels and log lines as they are.
bool is_name(std::string_view name);

}  // namespace procpool::config
