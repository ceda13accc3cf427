#pragma once

#include <sys/wait.h>
#include <sysexits.h>

#include "base/fd.hpp"
#include "cli/command.hpp"

namespace procpool::cli {

// Like fork, but a failure is thrown.
inline pid_t fork_child() {
    const pid_t pid = ::fork();
    if (pid < 0) throw Fatal(EX_OSERR, system_problem("cannot fork").message);
    return pid;
}

// Its exit status, as a shell would give it.
inline int await_child(pid_t pid) {
    int status = 0;
    while (::waitpid(pid, &status, 0) < 0 && errno == EINTR) {
    }
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

inline void redirect_to_null(std::initializer_list<int> streams) {
    const Fd null(::open("/dev/null", O_RDWR));
    for (const int stream : streams) ::dup2(null.get(), stream);
}

}  // namespace procpool::cli
