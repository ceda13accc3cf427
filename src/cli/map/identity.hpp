#pragma once

#include <string>
#include <string_view>

// Whose replies a journal holds.
namespace procpool::cli {

// Also true if they differ only in how a release spelled a preset's command.
bool same_source(std::string_view one, std::string_view other);

}  // namespace procpool::cli
