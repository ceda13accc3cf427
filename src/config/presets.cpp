#include "config/presets.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <vector>

#include "base/text.hpp"

namespace procpool::config {

std::span<const Preset> presets() {
    static constexpr auto all = std::to_array<Preset>({
#include "presets.inc"  // The build makes it from embedded/presets.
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

std::string_view separable_toml(const Preset& preset) {
    // With no status to go by, only stderr tells of an error.
    constexpr std::string_view exiftool_without_status = R"(
        command = ["exiftool", "-stay_open", "True", "-@", "-"]
        needs = { exiftool = "libimage-exiftool-perl" }
        suffix = "\n-execute%{nonce}\n"
        until = "{ready%{nonce}}\n"
        stderr = "fail"
        exit-timeout = 0
        probe = "-ver")";
    return preset.name == "exiftool" ? exiftool_without_status : preset.toml;
}

}  // namespace procpool::config
