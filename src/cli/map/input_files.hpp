#pragma once

#include <string>

#include "base/result.hpp"

namespace procpool::cli {

// The requests of --files.
struct InputFiles {
    std::size_t largest;
    bool textual;  // A final newline is then no part of the request, as for `procpool call`.
    bool raw;

    [[nodiscard]] Result<std::string> read(const std::string& path) const;
};

}  // namespace procpool::cli
