#include "stream_locks.hpp"

#include <dlfcn.h>

#include <array>
#include <cstdio>

namespace procpool::worker::shim {
namespace {

// What FILE::_lock points to.
struct Lock {
    int state;
    int count;
    void* owner;
};

struct HeldLock {
    Lock* place;
    Lock value;
};

// That of the stream which is being read, and any that the program took with flockfile.
std::array<HeldLock, 16> held_locks;

}  // namespace

void note_stream_locks() {
    FILE* const* const first = static_cast<FILE**>(::dlsym(RTLD_DEFAULT, "_IO_list_all"));
    if (first == nullptr) return;  // Only glibc has it, or needs this.
    std::size_t count = 0;
    for (FILE* file = *first; file != nullptr && count < held_locks.size(); file = file->_chain) {
        auto* const lock = static_cast<Lock*>(file->_lock);
        if (lock != nullptr && lock->owner != nullptr) held_locks[count++] = {lock, *lock};
    }
}

void restore_stream_locks() {
    for (const HeldLock& held : held_locks) {
        if (held.place != nullptr) *held.place = held.value;
    }
}

}  // namespace procpool::worker::shim
