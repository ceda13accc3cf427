#pragma once

#include <string>

#include "base/address.hpp"
#include "base/fd.hpp"
#include "config/settings.hpp"

namespace procpool::worker {

// What is particular to one worker's start.
struct Launch {
    std::size_t slot = 0;
    std::size_t index = 0;
    std::string directory;
    Address address{};
    // The worker's ends of its streams. Without `output`, stdout joins stderr, and the reverse.
    Fd input{};
    Fd output{};
    Fd errors{};
    Fd listener{};
    // Under `tagged` framing, in place of `input` and `output`.
    Fd requests{};
    Fd answers{};
    // Of a template: the preload shim's file, and its end of the control socket.
    Fd shim{};
    Fd shim_control{};
};

inline std::string runner_path(const config::Function& function, const Launch& launch) {
    return launch.directory + "/" + std::string(function.runner.name);
}

}  // namespace procpool::worker
