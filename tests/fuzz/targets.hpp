#pragma once

#include <span>
#include <string_view>

namespace procpool::fuzz {

// A parser, and what must be true of it for any bytes.
struct Target {
    std::string_view name;
    bool (*holds)(std::string_view bytes);
};

std::span<const Target> targets();

}  // namespace procpool::fuzz
