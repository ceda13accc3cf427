#pragma once

#include <optional>
#include <string_view>

#include "base/result.hpp"
#include "procpool/value.hpp"

namespace procpool::protocol {

// Takes one RESP 2 reply off the front of `input`. If it is not all there yet, nothing is taken.
Result<std::optional<Value>> read_reply(std::string_view& input);

}  // namespace procpool::protocol
