#pragma once

#include <string>
#include <string_view>

#include "base/result.hpp"

namespace procpool::http {

// Turns each %HH into its byte. For one piece of a target, which must have been split already.
Result<std::string> percent_decode(std::string_view text);

}  // namespace procpool::http
