#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace procpool::config {

// "; did you mean X?" for a flag or key that is not among the `known`: the one that does what other
// programs call by that name, or else the one that it is a slip for. Empty if there is none. All
// names are without their dashes, and X gets `prefix`.
std::string suggest_name(std::string_view unknown, const std::vector<std::string_view>& known,
                         std::string_view prefix);

}  // namespace procpool::config
