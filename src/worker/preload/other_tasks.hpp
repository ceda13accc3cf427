#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "base/result.hpp"

// A fork has only the thread that made it, and none of the template's children. So a template must
// have no other thread or process. /proc shows both to anyone, even for another user's process.
// A problem continues the sentence "the template ...".
namespace procpool::worker {

struct Threads {
    std::vector<std::string> names;  // The first thread's is first.
    std::string maps{};              // /proc/PID/maps, or empty if that is closed to us.
    bool openmp_is_limited = false;  // OMP_NUM_THREADS is 1 already.
};

// For a template whose child is the real program. Not for the loop.
Problem refuse_wrapper(pid_t wrapper, pid_t child);

// Names the threads, and says how to be rid of them.
Problem refuse_threads(const Threads& threads);

// Not for the loop. `leader` is the process that we started, and `loader` the one that has loaded
// the program. They differ under a wrapper that lacks `exec`.
Outcome check_other_tasks(pid_t leader, pid_t loader, std::size_t renewed_threads,
                          bool openmp_is_limited);

}  // namespace procpool::worker
