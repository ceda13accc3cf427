#pragma once

#include <cstdint>

namespace procpool {

// From the kernel's generator, so fit for secrets.
std::uint64_t random_number();

}  // namespace procpool
