#include "base/failure.hpp"

#include "base/text.hpp"

namespace procpool {
namespace {

std::string folded(const char* label, std::string_view lines) {
    return lines.empty() ? "" : label + fold(lines);
}

}  // namespace

std::string one_line(const Failure& failure) {
    return std::string(name(failure.code)) + ' ' + failure.summary +
           folded("; details: ", failure.details) + folded("; stderr: ", failure.output);
}

std::string one_line(const Problem& problem) {
    return problem.message + folded("; stderr: ", problem.output);
}

}  // namespace procpool
