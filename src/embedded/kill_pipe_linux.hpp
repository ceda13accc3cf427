#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <csignal>

namespace procpool::embedded {

// Once one end of this pipe is closed for good, the kernel sends SIGKILL to the owner of the other:
// our process group. The supervisor keeps both ends, so that happens however it dies.
inline bool arm_kill_pipe(int reader, int writer) {
    const auto arm = [](int end) {
        return ::fcntl(end, F_SETOWN, -::getpid()) == 0 && ::fcntl(end, F_SETSIG, SIGKILL) == 0 &&
               ::fcntl(end, F_SETFL, O_ASYNC) == 0;
    };
    return arm(reader) && arm(writer);
}

}  // namespace procpool::embedded
