#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <csignal>

namespace procpool::embedded {

// Once one end of a kill pipe is closed for good, the kernel sends SIGKILL to the owner of the
// other: our process group. The supervisor keeps both ends, so that happens however it dies.
//
// A worker has two such pipes. Some kernels let a fork complete while they go through the group,
// and miss the new child. The second pipe's signal then finds it.
inline bool arm_kill_pipe(int end) {
    return ::fcntl(end, F_SETOWN, -::getpid()) == 0 && ::fcntl(end, F_SETSIG, SIGKILL) == 0 &&
           ::fcntl(end, F_SETFL, O_ASYNC) == 0;
}

}  // namespace procpool::embedded
