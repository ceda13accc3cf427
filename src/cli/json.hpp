#pragma once

#include "io/json.hpp"

namespace procpool::cli {

using io::map_to_json;
using io::to_json;

}  // namespace procpool::cli
