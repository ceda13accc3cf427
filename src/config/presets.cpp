#include "config/presets.hpp"

#include <fmt/format.h>

#include <array>
#include <vector>

#include "base/text.hpp"

namespace procpool::config {

std::span<const Preset> presets() {
    static constexpr auto all = std::to_array<Preset>({
#include "presets.inc"  // The build makes it from presets/*.toml.
    });
    return all;
}

Result<Preset> find_preset(std::string_view name) {
    std::vector<std::string_view> names;
    for (const Preset& preset : presets()) {
        if (preset.name == name) return preset;
        names.push_back(preset.name);
    }
    return Problem{
        fmt::format("there is no preset {}; there are {}", quote(name), fmt::join(names, ", "))};
}

}  // namespace procpool::config
