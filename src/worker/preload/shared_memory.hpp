#pragma once

#include <vector>

#include "worker/preload/fork_plan.hpp"

// Cold workers each have their own locks and shared memory, so forks get their own too. Or else one
// that is killed while it holds a multiprocessing.Lock would leave that locked for all the others,
// and a confined one could leave a message for the next.
namespace procpool::worker {

// What each fork must copy, or why the template cannot be forked, in words that continue "the
// template ...". `files` are its descriptors. Not for the loop.
Result<std::vector<shim::Mapping>> plan_copies(pid_t pid, const std::vector<OpenFile>& files,
                                               Sharing sharing);

}  // namespace procpool::worker
