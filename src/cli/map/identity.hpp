#pragma once

#include <string>
#include <string_view>

#include "config/settings.hpp"

// Whose replies a journal holds. Journals store this text, so it may change only with their format.
namespace procpool::cli {

std::string identity_of(const config::PoolSettings& pool);

// Also true if they differ only in how a release spelled a preset's command.
bool same_source(std::string_view one, std::string_view other);

}  // namespace procpool::cli
