#pragma once

#include <span>
#include <string_view>

#include "base/result.hpp"
#include "config/check.hpp"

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

// Some presets let whoever reaches them act as the workers' user, and every local user can reach a
// port. These refuse that, unless the settings show that it is meant.
std::optional<Mistake> check_preset_user(const PoolSettings& pool, bool names_user);
Outcome check_preset_callers(const Settings& settings);

}  // namespace procpool::config
