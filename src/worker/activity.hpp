#pragma once

#include <sys/types.h>

#include <string>

namespace procpool::worker {

// What the threads of a process and of its descendants are doing. Each flag is set if it holds for
// any of them. With none set, all sleep until something else wakes them.
struct Activity {
    bool hidden = false;        // /proc does not say.
    bool running = false;       // Or ready to.
    bool awaits_input = false;  // It sleeps in a read or a poll of the pipe.
    bool polls = false;         // It sleeps in poll or its like, so an event may be on its way.
    bool has_alarm = false;     // It sleeps for a limited time.
    // Differs for each sleep with a limit, except an event loop's. Empty if there is none.
    std::string nap{};
};

// `input` is our end of the worker's stdin. It looks at no more than 256 threads.
Activity activity_of(pid_t leader, int input);

}  // namespace procpool::worker
