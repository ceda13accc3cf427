#pragma once

#include "base/result.hpp"
#include "config/settings.hpp"

namespace procpool::config {

// Refuses settings that are each well-formed, but cannot work together or on this machine.
Outcome check_pool(const PoolSettings& pool);

// Refuses an address that is too long, or given twice.
Outcome check_addresses(const Settings& settings);

}  // namespace procpool::config
