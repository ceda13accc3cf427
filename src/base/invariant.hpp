#pragma once

#include <cstdio>
#include <cstdlib>

namespace procpool {

// For bugs only. Aborting is safe: the kernel takes every worker down with the supervisor.
inline void invariant(bool holds, const char* claim) {
    if (holds) return;
    std::fprintf(stderr, "procpool: bug: it should be true that %s\n", claim);
    std::abort();
}

}  // namespace procpool
