#pragma once

#include <string>

#include "base/result.hpp"
#include "config/settings.hpp"
#include "config/source.hpp"

namespace procpool::config {

constexpr std::string_view default_pool = "default";

// Reads and checks all settings. From weakest to strongest they come from the defaults, a preset,
// the TOML file at `file` (if that is not empty) and the flags. Any thread may call it.
Result<Settings> resolve(const Source& flags, const std::string& file);

}  // namespace procpool::config
