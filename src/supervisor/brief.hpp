#pragma once

#include <string>

#include "base/result.hpp"

namespace procpool::supervisor {

// A problem on a line that a person can read: of the worker's stderr, it has only the line that is
// most likely to give the reason. The log has the rest.
std::string in_brief(const Problem& problem);

}  // namespace procpool::supervisor
