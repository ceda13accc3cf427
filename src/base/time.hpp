#pragma once

#include <chrono>

namespace procpool {

using namespace std::chrono_literals;

using Duration = std::chrono::microseconds;

// A moment on the monotonic clock, counted from its arbitrary start.
using Time = Duration;

// Small enough that adding it to a time cannot overflow. Any time from here on is "never".
constexpr Duration forever = Duration::max() / 4;

}  // namespace procpool
