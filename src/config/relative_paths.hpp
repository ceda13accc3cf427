#pragma once

#include "config/check.hpp"

namespace procpool::config {

// Under `--cwd %{dir}`, keeps each relative path in the command leading where it does from our own
// working directory. It reads the disk.
//
// An argument that is plainly a path is written in full. Any other word that names a file may do so
// by chance, as `log` in `git log`, so the word stays, and the worker's directory gets a link.
std::optional<Mistake> keep_relative_paths(PoolSettings& pool);

}  // namespace procpool::config
