#pragma once

#include <thread>

#include "base/time.hpp"

namespace procpool {

// Repeats `try_lock` until it returns true, for two seconds. A process that was just killed keeps
// its locks until it has had the processor, and has given back its memory.
template <class TryLock> bool outwait_dying_holder(TryLock try_lock) {
    for (int tries = 0; tries < 200; ++tries) {
        if (try_lock()) return true;
        std::this_thread::sleep_for(10ms);
    }
    return false;
}

}  // namespace procpool
