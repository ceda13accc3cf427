#pragma once

#include <unistd.h>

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
    Fd memory{};  // See runner_memory.hpp.
    // Of a template: its end of the control socket, and the shim's file.
    Fd template_control{};
    Fd shim{};

    // A FastCGI server has no `input`, and expects its listener as stdin.
    void set_listener(Fd socket) { (input ? listener : input) = std::move(socket); }
};

// The address of a server's socket in its own directory.
inline Result<Address> private_address(const Launch& launch) {
    auto address = Address::from_path(launch.directory + "/socket");
    if (!address) return Problem{address.problem().message + "; set a shorter TMPDIR"};
    return address;
}

// Makes the links of config::OwnDirectory. A name that procpool itself uses there gets none.
inline Outcome make_links(const config::PoolSettings& settings, const Launch& launch) {
    if (!settings.own_directory) return {};
    for (const std::string& name : settings.own_directory->links) {
        const std::string link = launch.directory + "/" + name;
        const std::string target = settings.own_directory->origin + "/" + name;
        if (settings.worker_socket && name == "socket") continue;
        if (::symlink(target.c_str(), link.c_str()) != 0 && errno != EEXIST) {
            return system_problem("cannot make " + link);
        }
    }
    return {};
}

// For procpool's own files, so that a worker does not meet them among its own.
inline std::string hidden_folder(const Launch& launch) { return launch.directory + "/.procpool"; }

// A preset names its helpers as files in %{dir}.
inline std::string scripts_folder(const config::PoolSettings& settings, const Launch& launch) {
    const bool only_a_runner = settings.function && settings.function->helpers.empty();
    return only_a_runner && settings.own_directory ? hidden_folder(launch) : launch.directory;
}

}  // namespace procpool::worker
