#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>

#include "base/fd.hpp"
#include "io/heap.hpp"

namespace procpool::io {
namespace {

// 0 if it cannot be read.
std::size_t resident_bytes() {
    const auto text = read_file("/proc/self/statm", 256);
    if (!text) return 0;
    const std::string_view rest = std::string_view(*text).substr(text->find(' ') + 1);
    std::size_t pages = 0;
    std::from_chars(rest.begin(), rest.end(), pages);
    return pages * static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
}

}  // namespace

Heap::Heap(Loop& loop) : timer_(loop, [this] { trim_if_unused(); }) {
    ::mallopt(M_MMAP_THRESHOLD, 32 << 20);  // The most that glibc allows.
    ::mallopt(M_TRIM_THRESHOLD, 128 << 20);
}

void Heap::trim_if_unused() {
    if (std::exchange(used_, false)) return timer_.set_after(1s);
    ::malloc_trim(0);
    needed_ = 0;
}

void Heap::trim_if_outgrown() {
    filled_ = 0;
    const std::size_t resident = resident_bytes();
    if (resident <= slack || resident - slack <= std::max(limit_, needed_)) return;
    ::malloc_trim(0);
    needed_ = resident_bytes();
}

}  // namespace procpool::io
