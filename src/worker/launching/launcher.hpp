#pragma once

#include <sys/resource.h>

#include <string>
#include <vector>

#include "base/fd.hpp"
#include "config/settings.hpp"
#include "worker/launching/launch.hpp"

namespace procpool::worker {

// The small program that every worker is started through. It is part of the procpool binary and is
// run from memory, so an upgrade on disk cannot take it from a running supervisor.
class Launcher {
public:
    // Workers get `file_limit` as their soft limit on open files, whatever ours is raised to.
    static Result<Launcher> load(rlim_t file_limit);
    // The preload shim, which is carried in the same way. Each template gets a copy.
    static Result<Fd> load_shim();
    // The library of embedded/standins. It has to be a file, for a worker's children to find it.
    static config::Script standins();

    [[nodiscard]] std::string path() const;
    [[nodiscard]] std::vector<std::string> arguments(const config::PoolSettings& settings,
                                                     const Launch& launch) const;
    static std::vector<std::string> environment(const config::PoolSettings& settings,
                                                const Launch& launch);

private:
    Fd image_;
    rlim_t file_limit_ = 0;
};

}  // namespace procpool::worker
