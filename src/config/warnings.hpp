#pragma once

#include <string>
#include <vector>

#include "config/source.hpp"

namespace procpool::config {

// Looks for values that are allowed, but probably not what was meant. The source must be valid.
std::vector<std::string> find_warnings(const Source& source);
std::vector<std::string> find_warnings(const Settings& settings);

}  // namespace procpool::config
