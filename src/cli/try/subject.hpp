#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <vector>

#include "cli/command.hpp"
#include "config/settings.hpp"

namespace procpool::cli {

using Texts = std::vector<std::string>;
using FlagList = std::vector<Arguments::Flag>;

inline FlagList operator+(FlagList flags, const FlagList& more) {
    flags.insert(flags.end(), more.begin(), more.end());
    return flags;
}

inline bool has_flag(const FlagList& flags, std::string_view name) {
    return std::ranges::find(flags, name, &Arguments::Flag::name) != flags.end();
}

// What `try` is asked about.
struct Subject {
    Texts command;
    FlagList given;
    Texts samples;  // At least one, and none is empty.
    bool from_files = false;
    // Gets each finding, as a sentence or two, when it is made.
    std::function<void(const std::string&)> tell{};

    // With the given flags, and then these.
    [[nodiscard]] config::Settings settings(const FlagList& flags = {}) const;
    [[nodiscard]] config::PoolSettings pool(const FlagList& flags = {}) const {
        return settings(flags).pools[0];
    }
    // The samples as `procpool call` would send them to that pool: a file from its stdin, and any
    // other as its argument.
    [[nodiscard]] Texts requests(const config::PoolSettings& pool) const;
};

}  // namespace procpool::cli
