#pragma once

#include <vector>

#include "cli/command.hpp"
#include "config/source.hpp"

// The settings table as flags, for the commands that run a supervisor.
namespace procpool::cli {

template <class Wanted> void add_settings(std::vector<Option>& options, Wanted wanted) {
    for (const config::Setting& setting : config::settings_table()) {
        if (!wanted(setting)) continue;
        options.push_back({setting.name, setting.metavar, setting.help, '\0', setting.fallback});
    }
}

inline void read_settings(const Arguments& arguments, config::Flags& flags) {
    for (const auto& [name, value] : arguments.flags) {
        if (name == "pool") flags.begin_pool(value);
        if (const config::Setting* setting = config::find_setting(name)) flags.add(*setting, value);
    }
    flags.set_command(arguments.tail);
}

}  // namespace procpool::cli
