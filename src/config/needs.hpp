#pragma once

#include <string>
#include <vector>

#include "config/settings.hpp"

namespace procpool::config {

// An entry of the key `needs`: something that the worker runs, and the Debian package that has it.
struct Need {
    std::string name;  // A program, or `import MODULE`.
    std::string package;
};

// Whether the worker's program, and all that it needs, are on this machine.
Outcome check_programs(const PoolSettings& pool, const std::vector<Need>& needs);

// Where its workers look for programs.
ProgramSearch program_search(const PoolSettings& pool);

}  // namespace procpool::config
