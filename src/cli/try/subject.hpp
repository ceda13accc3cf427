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

    // Those of a pool with the given flags, and then these.
    [[nodiscard]] config::Settings settings(const FlagList& flags = {}) const;
    // The samples as `procpool call` would send them to that pool.
    [[nodiscard]] std::vector<std::string> requests(const config::PoolSettings& pool) const;
};

}  // namespace procpool::cli
