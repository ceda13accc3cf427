#pragma once

#include <string_view>
#include <vector>

#include "config/settings.hpp"

namespace procpool::config {

// Something that a preset runs, and the Debian package that has it.
struct Dependency {
    std::string_view name;
    std::string_view package;
};

// The programs that a pool needs because it runs what a preset does, whether by --preset or from a
// copy of the preset's file. None if the user has put another program in its place.
std::vector<Dependency> preset_programs(const PoolSettings& pool);

// Whether the module `uno` is known to be missing for the helper that imports it.
bool lacks_uno(const PoolSettings& pool);

}  // namespace procpool::config
