#pragma once

#include <string_view>

namespace procpool::worker {

// In a message about a worker, what follows one of these is the worker's own account, folded into
// one line.
constexpr std::string_view stderr_mark = "; stderr: ";
constexpr std::string_view details_mark = "; details: ";

}  // namespace procpool::worker
