#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>

#include "base/result.hpp"
#include "worker/preload/fork_plan.hpp"

// What /proc tells of a program that loads. None of it is for the loop. A problem continues the
// sentence "the template ...".
namespace procpool::worker {

// What a program that is loading was doing at one moment.
struct Glimpse {
    enum class Kind {
        busy,
        polling,  // Perhaps for work, and perhaps for something that it needs to load.
        hidden,   // The kernel does not let us see.
        waiting,  // In a read of its requests, or an accept on its listener.
    };

    Kind kind = Kind::busy;
    std::uintptr_t stack = 0;  // Its stack pointer, if it is waiting.
    bool has_shim = false;
};

// A problem if it has begun to wait for `work` in a way that cannot be frozen.
Result<Glimpse> look_at_template(pid_t pid, FileId work);

// In quotation marks.
std::string name_of(pid_t pid);
// For a template whose child is the real program.
Problem refuse_wrapper(pid_t wrapper, pid_t child);

}  // namespace procpool::worker
