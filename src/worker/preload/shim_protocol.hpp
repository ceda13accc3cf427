#pragma once

#include <array>
#include <climits>
#include <cstddef>

// What the supervisor and the preload shim agree on.
//
// When the program waits for work, the supervisor sends `freeze_signal`, whose value is the stack
// pointer that it saw. The shim gives an Answer on the control socket. Once frozen, it makes a fork
// for each Order.
namespace procpool::worker::shim {

// Above those that shell scripts name.
constexpr int image_fd = 40;
constexpr int control_fd = 41;
constexpr const char* image_path = "/proc/self/fd/40";
constexpr const char* image_name = "procpool-shim";

// A real-time signal. Programs that use any count from the ends of the range.
constexpr int freeze_signal = 53;

enum class Answer : char {
    frozen = 'f',
    missed = 'm',  // It had stopped waiting, as for a timer.
};

// The descriptors that come with an order.
enum Enclosure : int {
    // The fork writes its pid here, or whoever fails writes why. It ends once the fork is the
    // supervisor's child and is about to run the program, and the template holds nothing of it.
    report,
    kill_pipe_reader,
    kill_pipe_writer,
    first_stream,
    most_enclosures = first_stream + 6,
};

// What becomes of one of the template's descriptors in a fork.
struct Change {
    static constexpr int reopen = -1;

    int fd;
    int source;  // The enclosure that takes its place, or `reopen`.
};

struct Order {
    std::array<char, PATH_MAX> temp_directory;  // Empty to leave TMPDIR as it is.
    std::array<Change, 4096> changes;           // The message ends after the last.
};

}  // namespace procpool::worker::shim
