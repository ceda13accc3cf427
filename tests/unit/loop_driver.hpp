#pragma once

#include <doctest/doctest.h>

#include "io/loop.hpp"

namespace procpool {

// Turns the loop until the condition holds.
template <class Condition> void run_until(io::Loop& loop, Condition condition) {
    for (const Time give_up = io::now() + 60s; !condition();) {
        REQUIRE(io::now() < give_up);
        io::Timer wake(loop, [] {});
        wake.set_after(5ms);
        uv_run(&loop.raw(), UV_RUN_ONCE);
    }
}

}  // namespace procpool
