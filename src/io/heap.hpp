#pragma once

#include "io/loop.hpp"

namespace procpool::io {

// Keeps the memory of large messages for the next ones, and gives it back once they stop coming.
// Faulting a page in anew costs several times as much as filling it.
class Heap : Pinned {
public:
    explicit Heap(Loop& loop);

    void note_use() {
        used_ = true;
        if (!timer_.pending()) timer_.set_after(1s);
    }

private:
    void trim_if_unused();

    Timer timer_;
    bool used_ = false;
};

}  // namespace procpool::io
