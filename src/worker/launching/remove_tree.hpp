#pragma once

#include <string>

#include "base/time.hpp"

namespace procpool::worker {

// Removes what a worker has left, which may be meant to do harm. It follows no link, opens folders
// whatever their mode, and needs two descriptors however deep the tree is. False if the
// deadline came first; another call then goes on with the rest.
bool remove_tree(const std::string& path, Time deadline);

}  // namespace procpool::worker
