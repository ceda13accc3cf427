#pragma once

#include <poll.h>

#include "base/fd.hpp"
#include "base/pinned.hpp"

namespace procpool::cli {

// Counts SIGINT and SIGTERM for as long as it lives. There is one at a time.
class Interrupts : Pinned {
public:
    Interrupts();
    ~Interrupts();

    // Ready when a signal has come since the last `count`.
    [[nodiscard]] pollfd wanted() const { return {event_.get(), POLLIN, 0}; }
    int count();
    // What a shell would report for the first signal: 128 plus its number.
    [[nodiscard]] static int exit_status();

private:
    Fd event_;
};

}  // namespace procpool::cli
