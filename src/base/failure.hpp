#pragma once

#include <optional>
#include <string>

#include "base/result.hpp"
#include "procpool/error.hpp"

namespace procpool {

// How the worker that had a call came to its end.
struct Death {
    std::string reason{};  // As in the log. Empty if no worker was lost.
    int signal = 0;
    std::optional<int> exit_status{};  // With neither, it had not ended yet.
};

// Why a command got no reply. Each door words it for its own clients, and nobody parses the words.
struct Failure {
    Code code;
    std::string summary;  // One line.
    Cause cause = Cause::none;
    std::string details{};  // A traceback, or the end of a one-shot worker's stdout.
    std::string output{};   // The end of the worker's stderr.
    // For a stranger, in place of a summary that may quote what is not that caller's own.
    std::optional<std::string> discreet{};
    int status = 0;  // That a worker chose for a rejection.
    Death death{};
    // What a function had sent of its reply, when its worker was lost or its time ran out.
    std::string parts{};

    static Failure from(Code code, const Problem& problem) {
        return {.code = code, .summary = problem.message, .output = problem.output};
    }
};

// All of it, with the code first. What a worker wrote is folded.
std::string one_line(const Failure& failure);
std::string one_line(const Problem& problem);

}  // namespace procpool
