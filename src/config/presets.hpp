#pragma once

#include <span>
#include <string_view>

#include "base/result.hpp"

namespace procpool::config {

// One of the TOML files in embedded/presets. Its first line is a comment that sums it up.
struct Preset {
    std::string_view name;
    std::string_view toml;
};

std::span<const Preset> presets();
Result<Preset> find_preset(std::string_view name);

// The preset's settings for a user who replaces its command or its `until`. They differ from its
// usual ones if there each of the two relies on the other.
std::string_view separable_toml(const Preset& preset);

}  // namespace procpool::config
