#pragma once

#include <algorithm>
#include <array>

#include "procpool/error.hpp"

namespace procpool::protocol {

// No worker saw the request.
inline constexpr std::array refusals{Code::full, Code::wait_timeout, Code::unavailable,
                                     Code::stopping};
// It may have run.
inline constexpr std::array failures{Code::crashed, Code::call_timeout, Code::failed,
                                     Code::bad_reply};

constexpr bool is_among(const std::array<Code, 4>& group, Code code) {
    return std::ranges::find(group, code) != group.end();
}

constexpr bool may_have_run(Code code) {
    return is_among(failures, code) || code == Code::disconnected;
}

}  // namespace procpool::protocol
