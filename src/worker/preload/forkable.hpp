#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "worker/launching/directories.hpp"
#include "worker/launching/origin.hpp"

namespace procpool::worker {

// What ForkOrigin needs of a template. Destroying it kills it.
class Forkable : Pinned {
public:
    // Only the event loop calls these, and neither may destroy the template.
    struct Callbacks {
        std::function<void()> frozen;
        // It has failed to load, or has died. `launch_failure` tells which.
        std::function<void(Exit)> ended;
    };

    virtual ~Forkable() = default;

    virtual Outcome start() = 0;
    // Kills it, and calls back no more.
    virtual void kill() = 0;
    // In case it was stopped by a signal.
    virtual void resume() = 0;

    // Whether it is frozen, and not known to be dying.
    [[nodiscard]] virtual bool can_fork() const = 0;
    // Orders a fork, and returns the pipe of its report; see shim_protocol.hpp.
    virtual Result<Fd> fork(const Launch& launch, const std::vector<int>& kill_pipe_ends) = 0;

    [[nodiscard]] virtual pid_t pid() const = 0;
    // The program may have noted the template's TMPDIR, so each fork holds that directory.
    [[nodiscard]] virtual Directories::Held directory() const = 0;
};

}  // namespace procpool::worker
