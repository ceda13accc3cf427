#pragma once

#include <sys/types.h>

#include <memory>
#include <string>

#include "base/fd.hpp"
#include "base/time.hpp"

namespace procpool::worker {

// How to find out where a worker is.
struct StackQuestion {
    enum class Whom {
        kernel,       // It tells of the group's processes, and the system call that each is in.
        process,      // A runner that gets SIGWINCH writes the stacks of all its threads.
        each_thread,  // Each thread that gets it writes its own.
    };

    pid_t pid = 0;
    Whom whom = Whom::kernel;
    std::shared_ptr<Fd> memory{};  // Where the runner writes.
};

// Lines of text. It waits for the worker for up to `patience`, so it is not for the loop. If a
// runner does not answer, the kernel is asked.
std::string read_stack(const StackQuestion& question, Duration patience);

}  // namespace procpool::worker
