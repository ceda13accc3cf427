#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/result.hpp"
#include "config/settings.hpp"

namespace procpool::config {

class Argument;

// What settings are applied to.
struct Draft {
    SupervisorSettings supervisor;
    PoolSettings pool;
};

enum class Scope {
    pool,
    stdio_pool,   // It makes no sense for a socket worker.
    server_pool,  // It makes sense only for one.
    supervisor,
};

// One setting: its flag, TOML key, default, help and completion all come from here.
struct Setting {
    std::string_view group;  // Its heading in the help.
    std::string_view name;
    std::string_view metavar;   // Empty for a switch. Words between bars are the choices.
    std::string_view fallback;  // The default, as a user would write it.
    Scope scope;
    std::string_view help;
    Outcome (*apply)(Draft& draft, const Argument& value);

    // Whether it may be given many times.
    [[nodiscard]] bool repeats() const {
        return metavar.find('=') != std::string_view::npos || metavar == "ORIGIN";
    }
};

std::span<const Setting> settings_table();
const Setting* find_setting(std::string_view name);

}  // namespace procpool::config
