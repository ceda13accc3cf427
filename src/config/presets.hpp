#pragma once

#include <span>
#include <string_view>

#include "base/result.hpp"

namespace procpool::config {

// One of the TOML files in presets/. Its first line is a comment that sums it up.
struct Preset {
    std::string_view name;
    std::string_view toml;
};

std::span<const Preset> presets();
Result<Preset> find_preset(std::string_view name);

}  // namespace procpool::config
