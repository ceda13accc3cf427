#include "procpool/error.hpp"

#include <algorithm>
#include <array>

#include "protocol/error_groups.hpp"

namespace procpool {
namespace {

constexpr auto names = std::to_array<std::string_view>(
    {"FULL", "WAITTIMEOUT", "UNAVAILABLE", "STOPPING", "CRASHED", "CALLTIMEOUT", "FAILED",
     "BADREPLY", "BADREQUEST", "NOPOOL", "NOLEASE", "DENIED", "ERR", "NOSUPERVISOR", "DISCONNECTED",
     "REJECTED", "PENDING", "NOCALL", "CANCELLED"});
static_assert(names.size() == static_cast<std::size_t>(Code::cancelled) + 1);

constexpr auto cause_names = std::to_array<std::string_view>({"", "batch", "max_buffered"});

}  // namespace

std::string_view name(Code code) { return names.at(static_cast<std::size_t>(code)); }
std::string_view name(Cause cause) { return cause_names.at(static_cast<std::size_t>(cause)); }

Error::Error(Code code, std::string_view detail)
    : std::runtime_error(std::string(name(code)).append(" ").append(detail)), code_(code) {}

Error Error::parse(std::string_view text) {
    const std::string_view word = text.substr(0, text.find(' '));
    const auto* found = std::ranges::find(names, word);
    if (found == names.end()) return {Code::other, text};
    text.remove_prefix(std::min(text.size(), word.size() + 1));
    return {static_cast<Code>(found - names.begin()), text};
}

Error Error::from(const Value& reply) {
    Error error = parse(reply.text);
    if (!reply.items.empty()) error.fields_ = std::make_shared<const Value>(reply);
    return error;
}

std::string_view Error::field(std::string_view key) const {
    return fields_ ? (*fields_)[key].text : std::string_view();
}

std::optional<int> Error::number(std::string_view key) const {
    if (!fields_ || (*fields_)[key].type != Value::Type::integer) return std::nullopt;
    return static_cast<int>((*fields_)[key].integer);
}

Cause Error::cause() const {
    const auto* found = std::ranges::find(cause_names, field("cause"));
    return found == cause_names.end() ? Cause::none
                                      : static_cast<Cause>(found - cause_names.begin());
}

std::string_view Error::summary() const {
    return fields_ ? field("summary") : std::string_view(what()).substr(name(code_).size() + 1);
}

bool Error::retry_is_safe() const noexcept {
    return protocol::is_among(protocol::refusals, code_) || code_ == Code::no_supervisor;
}

}  // namespace procpool
