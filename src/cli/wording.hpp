#pragma once

#include <string>

#include "base/text.hpp"
#include "procpool/error.hpp"

// Errors for a person: what a worker wrote, such as a traceback, keeps its lines.
namespace procpool::cli {

inline std::string labelled(const char* label, std::string_view lines) {
    if (lines.empty()) return {};
    std::string text = std::string("; ") + label + ':';
    for (const std::string_view line : split(lines, '\n')) {
        text.append(line.size() == lines.size() ? " " : "\n").append(printable(line));
    }
    return text;
}

inline std::string in_lines(const Problem& problem) {
    return problem.message + labelled("stderr", problem.output);
}

inline std::string in_lines(const Error& error) {
    return std::string(name(error.code())).append(" ").append(error.summary()) +
           labelled("details", error.details()) + labelled("stderr", error.worker_stderr());
}

}  // namespace procpool::cli
