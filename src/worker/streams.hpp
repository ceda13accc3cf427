#pragma once

#include "base/fd.hpp"

namespace procpool::worker {

// Real pipes, not libuv's socket pairs: programs cannot open those as /dev/stdin, and they are
// slower. The end that the supervisor keeps is non-blocking.
Result<Pipe> make_input_pipe();
Result<Pipe> make_output_pipe();

// A terminal that changes no byte. The reader is its master.
Result<Pipe> make_output_terminal();

// The bytes in a pipe, asked of either end.
std::size_t unread_bytes(int pipe);

}  // namespace procpool::worker
