#pragma once

#include <cstdlib>
#include <optional>
#include <string>

namespace procpool {

// An empty variable counts as unset.
inline std::optional<std::string> variable(const char* name) {
    const char* value = std::getenv(name);
    return value == nullptr || *value == '\0' ? std::nullopt : std::optional<std::string>(value);
}

}  // namespace procpool
