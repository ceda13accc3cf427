#pragma once

#include <string>

#include "config/settings.hpp"

namespace procpool::cli {

// Warns if the pool's function or script was edited after the journal was last written. To be
// called before the journal is opened.
void warn_of_edits(const config::PoolSettings& pool, const std::string& journal);

}  // namespace procpool::cli
