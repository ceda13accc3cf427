#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

// The one answer to "is this worker waiting for input?". It goes by the pipe, under whatever
// descriptor the worker has it, and never touches a file of the worker's.
namespace procpool::worker {

enum class Seen { waiting, busy, unknown };

// What /proc calls the pipe, socket or terminal of which this is one end. Empty for no descriptor.
std::string stream_name(int fd);

struct StreamNames {
    std::string requests;  // Or a listener.
    // If the replies are named, a process that stands between the reader and them must wait too.
    std::string replies{};
    std::string errors{};
};

// Where a thread sleeps while it waits for input.
struct Wait {
    enum class Way { read, poll, event_loop };  // An accept counts as a read.

    pid_t process = 0;
    pid_t thread = 0;
    Way way = Way::read;
    long call = 0;
    std::uint64_t descriptor = 0;
    std::uintptr_t stack = 0;
};

// What one thread has ever written, to any file.
struct Writes {
    pid_t thread = 0;
    std::optional<std::uint64_t> bytes{};  // None if the kernel does not count them.
    bool running = false;
};

// What a process and its descendants were doing at one moment.
struct Survey {
    Seen seen = Seen::busy;
    // The thread that waits for a request, if one does, and then each that waits for the output of
    // the one before.
    std::vector<Wait> waits{};
    // Each is in a read, and the last writes the replies itself. One that polls may be at work too.
    bool plain = false;
    // The replies leave the last of them by a way that cannot be followed, such as a socket.
    bool relayed = false;
    // /proc refuses to show a process, and no process that it does show has the pipe.
    bool closed = false;
    // Of each thread of the last wait's process.
    std::vector<Writes> writes{};

    // Each of these holds for some thread. With none, all sleep until something else wakes them.
    bool hidden = false;       // /proc does not say, perhaps only because we lack a descriptor.
    bool running = false;      // Or ready to.
    bool polls = false;        // It sleeps in poll or its like, so an event may be on its way.
    bool has_alarm = false;    // It sleeps for a limited time.
    bool sleeps_long = false;  // That time is too long for a pause between two looks for input.
};

// Looks at up to 256 threads, so it is not for the loop.
Survey take_survey(pid_t leader, const StreamNames& streams);

}  // namespace procpool::worker
