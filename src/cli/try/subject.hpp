#pragma once

#include <string>
#include <vector>

#include "cli/command.hpp"
#include "config/settings.hpp"

namespace procpool::cli {

using FlagList = std::vector<Arguments::Flag>;

inline FlagList operator+(FlagList flags, const FlagList& more) {
    flags.insert(flags.end(), more.begin(), more.end());
    return flags;
}

// What `try` is asked about.
struct Subject {
    std::vector<std::string> command;
    FlagList given;
    std::vector<std::string> samples;  // At least one, and none is empty.
    bool from_files = false;

    // Those of a pool with the given flags, and then these.
    [[nodiscard]] config::Settings settings(const FlagList& flags = {}) const;
    // The samples as `procpool call` would send them to that pool: a file from its stdin, and any
    // other as its argument.
    [[nodiscard]] std::vector<std::string> requests(const config::PoolSettings& pool) const;
};

}  // namespace procpool::cli
