#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/result.hpp"
#include "config/kind.hpp"
#include "config/settings.hpp"

namespace procpool::config {

class Argument;

// What settings are applied to.
struct Draft {
    SupervisorSettings supervisor;
    PoolSettings pool;
};

// Where a setting may be given.
struct Scope {
    Kinds kinds;              // Of pool. None for a setting of the supervisor.
    bool may_be_off = false;  // Other kinds take it too, with a value that turns it off.
    bool in_map = kinds.overlaps(stdio_kinds);  // For the private pool of `map`.
    bool in_try = false;  // It says how to run the program, or only its user can know it.

    [[nodiscard]] constexpr bool of_supervisor() const { return kinds.empty(); }

    [[nodiscard]] constexpr Scope or_off() const { return {kinds, true, in_map, in_try}; }
    [[nodiscard]] constexpr Scope and_map() const { return {kinds, may_be_off, true, in_try}; }
    [[nodiscard]] constexpr Scope not_map() const { return {kinds, may_be_off, false, in_try}; }
    [[nodiscard]] constexpr Scope and_try() const { return {kinds, may_be_off, in_map, true}; }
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
    // Only if a reload may not change it: its value, in a form that can be compared.
    std::string (*fixed)(const SupervisorSettings& settings) = nullptr;

    // Whether each value is added to a list.
    [[nodiscard]] bool adds_up() const {
        return name == "http-origin" || name == "allow-read" || name == "allow-write";
    }
    // Whether it may be given many times.
    [[nodiscard]] bool repeats() const {
        return metavar.find('=') != std::string_view::npos || adds_up();
    }
};

std::span<const Setting> settings_table();
const Setting* find_setting(std::string_view name);

// Refuses a change that needs a restart.
Outcome check_reloadable(const SupervisorSettings& now, const SupervisorSettings& next);

}  // namespace procpool::config
