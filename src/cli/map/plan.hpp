#pragma once

#include <optional>
#include <string>

#include "cli/command.hpp"

namespace procpool::cli {

// When --halt ends a run.
struct Halt {
    // A share of fewer failures would be chance.
    static constexpr std::size_t least_for_a_share = 10;

    std::size_t failures = 0;
    std::size_t percent = 0;

    [[nodiscard]] bool reached(std::size_t failed, std::size_t finished) const {
        return failed >= failures && 100 * failed >= percent * finished;
    }
};

// What the flags of `map` ask for, whichever pool does the work.
struct Plan {
    // Throws Fatal.
    explicit Plan(const Arguments& arguments);

    char separator;
    bool raw;
    bool json;
    bool unordered;
    bool files;
    std::optional<std::string> output;
    std::optional<std::string> journal;
    bool skip_failed;
    std::size_t retries = 0;
    std::optional<Halt> halt;
};

}  // namespace procpool::cli
