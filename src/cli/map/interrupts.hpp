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

    // Ready when one has come since the last `count`.
    [[nodiscard]] pollfd wanted() const { return {event_.get(), POLLIN, 0}; }
    int count();
    // As a shell would give it for the first.
    [[nodiscard]] static int exit_status();

private:
    Fd event_;
};

}  // namespace procpool::cli
