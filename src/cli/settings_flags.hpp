#pragma once

#include <vector>

#include "base/text.hpp"
#include "cli/command.hpp"
#include "cli/output.hpp"
#include "config/source.hpp"

// The settings table as flags, for the commands that run a supervisor.
namespace procpool::cli {

template <class Wanted> void add_settings(std::vector<Option>& options, Wanted wanted) {
    for (const config::Setting& setting : config::settings_table()) {
        if (!wanted(setting)) continue;
        options.push_back(
            {setting.name, setting.metavar, setting.help, '\0', setting.fallback, setting.group});
    }
}

inline void read_settings(const Arguments& arguments, config::Flags& flags) {
    for (const auto& [name, value] : arguments.flags) {
        if (name == "pool") flags.begin_pool(value);
        if (name == "config" && value != arguments.value("config")) {
            flags.warn("--config: only the last file is read, so " + quote(value) +
                       " is ignored; put all the pools in one file");
        }
        if (const config::Setting* setting = config::find_setting(name)) flags.add(*setting, value);
    }
    flags.set_command(arguments.tail);
}

inline void print_warnings(const config::Settings& settings) {
    for (const std::string& warning : settings.warnings) complain("warning: " + warning);
}

}  // namespace procpool::cli
