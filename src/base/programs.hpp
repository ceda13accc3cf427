#pragma once

#include <unistd.h>

#include <filesystem>
#include <optional>
#include <string>

#include "base/text.hpp"

namespace procpool {

inline bool is_program(const std::filesystem::path& path) {
    std::error_code ignored;
    return std::filesystem::is_regular_file(path, ignored) && ::access(path.c_str(), X_OK) == 0;
}

// Finds programs as execvp would, in a process with this working directory and PATH.
struct ProgramSearch {
    std::filesystem::path cwd;  // Empty for our own.
    std::string path;

    [[nodiscard]] std::optional<std::filesystem::path> find(std::string_view name) const {
        for (const auto folder : split(contains(name, "/") ? "." : std::string_view(path), ':')) {
            if (auto file = cwd / folder / name; is_program(file)) return file;
        }
        return std::nullopt;
    }
};

}  // namespace procpool
