#pragma once

#include <string>
#include <string_view>

#include "base/result.hpp"

namespace procpool {

// What decides the cost of a POSIX extended expression in the C library.
struct RegexShape {
    bool anchored = false;  // Every match begins at a `^`.
    bool endless = false;   // It has `*`, `+` or `{N,}`.
    bool has_back_reference = false;
    std::size_t counted = 0;  // The counts of its `{M,N}`, added up.
    // The first letter after a backslash that is only that letter, as in `\d`. 0 if there is none.
    char idle_escape = 0;
    // The expression with each unpaired `)` escaped, so that it means the same within a group.
    std::string nestable;

    // The matcher keeps every state that it meets, and one pass of `a.{N}` can meet 2^N.
    [[nodiscard]] bool fits_one_pass() const { return !has_back_reference && counted <= 12; }
    // Whether the time of a search can grow faster than the line.
    [[nodiscard]] bool slow() const {
        return has_back_reference || (endless && !anchored && !fits_one_pass());
    }
};

// Refuses an expression that is too deep or too large. Mistakes of syntax are left to regcomp.
Result<RegexShape> shape_of(std::string_view pattern);

}  // namespace procpool
