#pragma once

#include "base/result.hpp"
#include "sandbox/policy.hpp"

namespace procpool::sandbox {

// A call that no rule names is allowed. A call by another architecture's numbers ends the process.
Result<kernel::Filter> compile(const std::vector<Rule>& rules);

}  // namespace procpool::sandbox
