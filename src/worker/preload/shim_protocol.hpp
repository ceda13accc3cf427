#pragma once

#include <array>
#include <climits>
#include <cstddef>
#include <cstdint>

#include "sandbox/kernel_protocol.hpp"

// What the supervisor and the preload shim in a template agree on.
//
// When a program waits for work, the supervisor sends `freeze_signal`, whose value is the stack
// pointer that it saw. The runner of a Python or Ruby function calls the shim by itself instead.
// The template then makes a trial fork, describes its descriptors on the control socket, and says
// that it is frozen. It makes a fork for each Order.
namespace procpool::worker::shim {

// Above those that shell scripts name.
constexpr int image_fd = 40;
constexpr int control_fd = 41;
constexpr const char* image_path = "/proc/self/fd/40";
constexpr const char* image_name = "procpool-shim";

// A real-time signal. Programs that use any count from the ends of the range.
constexpr int freeze_signal = 53;

// If a runner is going to call the shim, this packet is on the control socket from the start.
constexpr char runner_notice = 'r';

// Each packet from a template is one of these letters, and then fields that each follow a space.
enum class Message : char {
    // FD FLAGS MODE DEVICE INODE RDEV NAME, from F_GETFL, fstat and /proc/self/fd. Those that its
    // runtime makes anew in a fork are left out.
    descriptor = 'd',
    frozen = 'f',  // PID THREADS: how many threads its runtime starts anew in a fork.
    missed = 'm',  // The signal came when it had stopped waiting, as for a timer.
};
constexpr std::size_t longest_message = 1024;  // The rest of a name is cut off.

// The descriptors that come with an order.
enum Enclosure : int {
    // The fork writes its pid here, or whoever fails writes why. The pipe closes once the fork is
    // the supervisor's child and has its own streams, and the template has closed its copies.
    report,
    first_kill_pipe_end,
    first_stream = first_kill_pipe_end + 4,
    most_enclosures = first_stream + 7,  // The last of a confined fork's is its Landlock ruleset.
};

// What becomes of one of the template's descriptors in a fork.
struct Change {
    static constexpr int reopen = -1;

    int fd;
    int source;  // The enclosure that takes its place, or `reopen`.
};

// Shared memory of the template's, of which a fork makes a copy that only its own children share.
// It makes one memfd, writes each mapping into that at its offset, and maps it over the original.
struct Mapping {
    std::uint64_t address;
    std::uint64_t length;
    std::uint64_t offset;
    std::uint64_t protection;
};
constexpr std::size_t most_mappings = 256;

// A confined fork is made so: it calls setsid with its key, and arms the kill pipe. It adds
// `own_files` to the ruleset, enters that domain while it has only one thread, and applies the
// filter.
struct Order {
    using Path = std::array<char, PATH_MAX>;

    Path temp_directory;             // For TMPDIR. Empty to leave that as it is.
    Path home;                       // The same for HOME.
    Path directory;                  // To work in. Empty to stay.
    Path template_directory;         // A program that has left this one stays where it went.
    sandbox::kernel::Filter filter;  // Empty unless the fork is to be confined.
    std::array<std::array<char, 32>, 3> own_files;
    std::uint64_t mapping_count;
    std::array<Mapping, most_mappings> mappings;
    std::array<Change, 4096> changes;  // The message ends after the last.
};

}  // namespace procpool::worker::shim
