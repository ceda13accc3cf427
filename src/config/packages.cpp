#include "config/packages.hpp"

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/text.hpp"
#include "config/presets.hpp"
#include "config/source.hpp"

namespace procpool::config {
namespace {

constexpr auto programs_by_preset = std::to_array<std::pair<std::string_view, Dependency>>({
    {"chromium", {"chromium", "chromium"}},
    {"exiftool", {"exiftool", "libimage-exiftool-perl"}},
    {"graphicsmagick", {"gm", "graphicsmagick"}},
    {"html-pdf", {"chromium", "chromium"}},
    {"libreoffice", {"soffice", "libreoffice-writer"}},
    {"office-pdf", {"soffice", "libreoffice-writer"}},
    {"php-cgi", {"php-cgi", "php-cgi"}},
    {"plantuml", {"plantuml", "plantuml"}},
    {"sqlite3", {"perl", "perl-base"}},
    {"sqlite3", {"sqlite3", "sqlite3"}},
});

constexpr std::string_view system_python = "/usr/bin/python3";

bool runs_program_of(const PoolSettings& pool, std::string_view toml) {
    const auto preset = read_toml(toml, "preset");
    if (!pool.function) return pool.command == preset->common.command;
    return std::ranges::any_of(preset->common.assignments, [&](const Assignment& each) {
        return each.setting->name == "function" &&
               each.value == pool.function->file + ":" + pool.function->name;
    });
}

bool runs_preset(const PoolSettings& pool, std::string_view name) {
    const Preset preset = *find_preset(name);
    // This spares most pools the parsing.
    if (!contains(preset.toml, pool.function ? pool.function->file : pool.command.front())) {
        return false;
    }
    return runs_program_of(pool, preset.toml) || runs_program_of(pool, separable_toml(preset));
}

}  // namespace

std::vector<Dependency> preset_programs(const PoolSettings& pool) {
    std::vector<Dependency> programs;
    for (const auto& [preset, program] : programs_by_preset) {
        if (runs_preset(pool, preset)) programs.push_back(program);
    }
    if (!programs.empty() && pool.function) {
        const std::string& python = pool.command.front();
        if (python == "python3" || python == system_python) programs.push_back({python, "python3"});
    }
    return programs;
}

// Only for Debian's own Python is it known where to look. Elsewhere the helper tells, as it starts.
bool lacks_uno(const PoolSettings& pool) {
    const std::filesystem::path modules = "/usr/lib/python3/dist-packages";
    std::error_code ignored;
    return pool.command.front() == system_python && runs_preset(pool, "office-pdf") &&
           !pool.env.contains("PYTHONPATH") && std::filesystem::exists(modules, ignored) &&
           !std::filesystem::exists(modules / "uno.py", ignored);
}

}  // namespace procpool::config
