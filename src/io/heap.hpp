#pragma once

#include "io/loop.hpp"

namespace procpool::io {

// Keeps the memory of large messages for the next ones, and gives it back once they stop coming.
// Faulting a page in anew costs several times as much as filling it. But the next ones may not fit
// in the holes, so those are also given back when the process outgrows its limit.
class Heap : Pinned {
public:
    explicit Heap(Loop& loop);

    void set_limit(std::size_t bytes) { limit_ = bytes; }
    // Up to so many more bytes have been filled.
    void note_use(std::size_t bytes) {
        used_ = true;
        if (!timer_.pending()) timer_.set_after(1s);
        filled_ += bytes;
        if (filled_ >= between_looks) trim_if_outgrown();
    }

private:
    static constexpr std::size_t between_looks = 8 << 20;
    // So that a process which needs all of its limit does not trim at each look.
    static constexpr std::size_t slack = 24 << 20;

    void trim_if_unused();
    void trim_if_outgrown();

    Timer timer_;
    bool used_ = false;
    std::size_t limit_ = 0;
    std::size_t filled_ = 0;  // Since the last look.
    std::size_t needed_ = 0;  // What was resident after the last trim.
};

}  // namespace procpool::io
