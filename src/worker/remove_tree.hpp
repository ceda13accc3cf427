#pragma once

#include <string>

namespace procpool::worker {

// Removes what a worker has left, which may be meant to do harm. It follows no link, opens folders
// whatever their mode, and needs two descriptors however deep the tree is.
void remove_tree(const std::string& path);

}  // namespace procpool::worker
