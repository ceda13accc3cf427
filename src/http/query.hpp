#pragma once

#include <string_view>

#include "lending/call.hpp"

namespace procpool::http {

// What follows the `?` of a call: its five options, and parameters.
Result<lending::CallOptions> parse_query(std::string_view query);

}  // namespace procpool::http
