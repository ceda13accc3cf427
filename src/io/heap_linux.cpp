#include <malloc.h>

#include "io/heap.hpp"

namespace procpool::io {

Heap::Heap(Loop& loop) : timer_(loop, [this] { trim_if_unused(); }) {
    ::mallopt(M_MMAP_THRESHOLD, 32 << 20);  // The most that glibc allows.
    ::mallopt(M_TRIM_THRESHOLD, 128 << 20);
}

void Heap::trim_if_unused() {
    if (std::exchange(used_, false)) return timer_.set_after(1s);
    ::malloc_trim(0);
}

}  // namespace procpool::io
