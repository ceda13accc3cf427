#include "procpool/error.hpp"

#include <algorithm>
#include <array>

#include "protocol/error_groups.hpp"

namespace procpool {
namespace {

constexpr auto names =
    std::to_array<std::string_view>({"FULL", "WAITTIMEOUT", "UNAVAILABLE", "STOPPING", "CRASHED",
                                     "CALLTIMEOUT", "FAILED", "BADREPLY", "BADREQUEST", "NOPOOL",
                                     "NOLEASE", "DENIED", "ERR", "NOSUPERVISOR", "DISCONNECTED"});
static_assert(names.size() == static_cast<std::size_t>(Code::disconnected) + 1);

}  // namespace

std::string_view name(Code code) { return names.at(static_cast<std::size_t>(code)); }

Error::Error(Code code, std::string_view detail)
    : std::runtime_error(std::string(name(code)).append(" ").append(detail)), code_(code) {}

Error Error::parse(std::string_view text) {
    const std::string_view word = text.substr(0, text.find(' '));
    const auto* found = std::ranges::find(names, word);
    if (found == names.end()) return {Code::other, text};
    text.remove_prefix(std::min(text.size(), word.size() + 1));
    return {static_cast<Code>(found - names.begin()), text};
}

bool Error::retry_is_safe() const noexcept {
    return protocol::is_among(protocol::refusals, code_) || code_ == Code::no_supervisor;
}

}  // namespace procpool
