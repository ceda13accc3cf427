#pragma once

#include <cstddef>

namespace procpool::pool {

// A subtraction that stops at zero.
constexpr std::size_t excess(std::size_t amount, std::size_t limit) {
    return amount > limit ? amount - limit : 0;
}

}  // namespace procpool::pool
