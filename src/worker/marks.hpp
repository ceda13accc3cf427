#pragma once

#include <string_view>

namespace procpool::worker {

// In a message about a worker, one of these comes before what the worker itself wrote, which is
// folded into one line.
constexpr std::string_view stderr_mark = "; stderr: ";
constexpr std::string_view details_mark = "; details: ";
constexpr std::string_view wrote_mark = " wrote to stderr: ";

}  // namespace procpool::worker
