#pragma once

#include <fcntl.h>

#include <utility>

#include "base/pinned.hpp"

namespace procpool::worker {

// Widens a pipe that has met a large message, so that its two processes take fewer turns.
//
// Once the pipes of a user who is not root hold 64M, each new one is tiny
// (fs.pipe-user-pages-soft). So a supervisor widens only so many.
class PipeWidth : Pinned {
public:
    PipeWidth() = default;
    ~PipeWidth() { widened -= wide_ ? 1 : 0; }

    void widen(int pipe) {
        if (std::exchange(tried_, true) || widened == most_widened) return;
        wide_ = ::fcntl(pipe, F_SETPIPE_SZ, wide_size) > 0;
        widened += wide_ ? 1 : 0;
    }

private:
    static constexpr int wide_size = 256 << 10;
    static constexpr int most_widened = (16 << 20) / wide_size;
    static inline int widened = 0;

    bool tried_ = false;
    bool wide_ = false;
};

}  // namespace procpool::worker
