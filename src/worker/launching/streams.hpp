#pragma once

#include "base/fd.hpp"
#include "worker/launching/launch.hpp"

namespace procpool::worker {

// The ends through which the supervisor talks to a worker. A socket is both, as `output`.
struct Streams {
    Fd input;
    Fd output;
    Fd memory{};
};

// Real pipes, not libuv's socket pairs: programs cannot open those as /dev/stdin, and they are
// slower. The end that the supervisor keeps is non-blocking.
Result<Pipe> make_input_pipe();
Result<Pipe> make_output_pipe();

// A terminal that changes no byte. The reader is its master.
Result<Pipe> make_output_terminal();

// A template and its forks must have the same kinds of streams, so both get them from these.
// Each puts the program's ends into `launch`, and returns the ends that the supervisor keeps.
Result<Streams> make_stdio_streams(const config::PoolSettings& settings, Launch& launch);
// A stdin that stays open, since some servers exit at its end. A FastCGI server gets none.
Result<Fd> make_server_input(const config::PoolSettings& settings, Launch& launch);

// Programs open their streams by name, as /dev/stderr or /dev/fd/4, and that needs permission.
Outcome give_streams_to_user(const config::PoolSettings& settings, const Launch& launch);

// The bytes in a pipe, asked of either end.
std::size_t unread_bytes(int pipe);

// Calls `read`, which returns how much it got, until all that was in the stream has been read. It
// stops at what the stream can hold, since something may keep writing.
template <class Read> void drain_stream(int stream, Read read) {
    std::size_t total = read();
    if (total == 0) return;
    constexpr int terminal_capacity = 128 * 1024;
    const int size = ::fcntl(stream, F_GETPIPE_SZ);
    const auto capacity = static_cast<std::size_t>(size > 0 ? size : terminal_capacity);
    // One read more, to see the end of the stream if it follows.
    for (std::size_t got = total; got > 0 && total <= capacity; total += got) got = read();
}

}  // namespace procpool::worker
