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

std::optional<Mistake> check_preset_user(const PoolSettings& pool, bool names_user) {
    if (names_user || (pool.preset != "chromium" && pool.preset != "libreoffice")) return {};
    return Mistake{
        "preset",
        fmt::format("every local user can connect to the port of a {} worker, and through it read "
                    "files and run programs as the workers' user; give --user an account that owns "
                    "nothing, or if you trust all users of this machine, --user \"$(id -un)\"",
                    pool.preset)};
}

Outcome check_preset_callers(const Settings& settings) {
    const HttpSettings& http = settings.supervisor.http;
    if (http.address.port().empty() || http.open || !http.token_file.empty()) return {};
    for (const PoolSettings& pool : settings.pools) {
        const std::string& preset = pool.preset;
        if (pool.sandbox ||
            (preset != "sqlite3" && preset != "exiftool" && preset != "graphicsmagick"))
            continue;
        return Problem{fmt::format(
            "pool {}: a request to {} can read your files or run programs, and every local user "
            "can "
            "connect to --http {}; give --http-token-file or --sandbox, or to let anyone call, "
            "--http-open",
            pool.name, preset, http.address.text())};
    }
    return {};
}

}  // namespace procpool::config
