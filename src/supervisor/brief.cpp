#include "supervisor/brief.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"

namespace procpool::supervisor {
namespace {

constexpr std::size_t longest_reason = 200;

// Tracebacks indent their frames, whether the exception comes before them or after. Node and R add
// a line of their own at the end.
int promise_of(std::string_view line) {
    if (trim(line).empty()) return 0;
    if (line.front() == ' ' || line.front() == '\t') return 1;
    constexpr std::array signs{"Error", "error", "ERROR", "Exception", "panic"};
    return std::ranges::any_of(signs, [&](auto sign) { return contains(line, sign); }) ? 3 : 2;
}

}  // namespace

std::string in_brief(const Problem& problem) {
    std::string_view reason;
    for (const std::string_view line : split(problem.output, '\n')) {
        if (promise_of(line) >= promise_of(reason)) reason = line;
    }
    reason = trim(reason);
    if (reason.empty()) return problem.message;
    return problem.message + "; stderr: " + printable(first_bytes(reason, longest_reason)) +
           (reason.size() > longest_reason ? "..." : "");
}

}  // namespace procpool::supervisor
