#include "config/kind.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>

#include "base/text.hpp"
#include "base/units.hpp"
#include "config/source.hpp"

namespace procpool::config {
namespace {

struct About {
    Kind kind;
    std::string_view name;
    std::string_view flag;   // That asks for it.
    std::string_view limit;  // Why it lacks some settings of other kinds.
};

constexpr auto about_kinds = std::to_array<About>({
    {Kind::function, "function", "--function",
     "a function does not read stdin, marks its own replies and errors, and has all that it prints "
     "logged"},
    {Kind::tagged, "tagged", "--framing tagged",
     "such a worker does not read stdin, marks its own replies and errors, and has all that it "
     "prints logged"},
    {Kind::loop, "loop", "", ""},
    {Kind::one_shot, "one-shot", "--framing eof",
     "such a worker is used once, and its reply is all that it prints"},
    {Kind::server, "server", "--worker-socket", "its workers are servers"},
    {Kind::listening, "listening", "--listen",
     "procpool then sees no connection and cannot choose a worker; use --gateway if you need it"},
});

const About& about(Kind kind) { return about_kinds.at(static_cast<std::size_t>(kind)); }

// Whether the value asks nothing of a pool that lacks the setting.
bool is_off(const Assignment& given, Kind kind) {
    const Setting& setting = *given.setting;
    if (given.value.empty()) return true;
    if (setting.metavar.empty()) return given.value == "false";
    // The defaults for lent servers are limits and overflow, which --listen cannot provide.
    if (kind == Kind::listening && setting.scope.kinds.has(Kind::server)) return given.value == "0";
    if (setting.metavar != "N") return given.value == setting.fallback;
    const auto count = parse_count(given.value, 0, UINT64_MAX);
    return count && std::to_string(*count) == setting.fallback;
}

// A server's settings are for both kinds of server, or for the lent kind.
std::string flags_of(Kinds kinds) {
    std::vector<std::string_view> flags;
    for (const About& each : about_kinds) {
        if (kinds.has(each.kind) && each.kind != Kind::listening) flags.push_back(each.flag);
    }
    return fmt::format("{}", fmt::join(flags, " or "));
}

}  // namespace

Kind kind_of(const PoolSettings& pool) {
    if (pool.worker_socket) return pool.listen ? Kind::listening : Kind::server;
    if (pool.function) return Kind::function;
    if (pool.framing.tagged()) return Kind::tagged;
    return pool.one_shot() ? Kind::one_shot : Kind::loop;
}

std::string_view name(Kind kind) { return about(kind).name; }

Outcome check_kind(const Assignment& given, const PoolSettings& pool) {
    const Kind kind = kind_of(pool);
    const Scope& scope = given.setting->scope;
    if (scope.kinds.has(kind) || (scope.may_be_off && is_off(given, kind))) return {};

    const std::string pool_name = printable(pool.name);
    if (pool.worker_socket && !scope.kinds.overlaps(server_kinds)) {
        return Problem{fmt::format(
            "{} is for stdio workers, but the workers of pool {} are servers (--worker-socket)",
            given.origin, pool_name)};
    }
    if (!pool.worker_socket && !scope.kinds.has(Kind::loop)) {
        return Problem{fmt::format("{} needs {}, which pool {} does not have", given.origin,
                                   flags_of(scope.kinds), pool_name)};
    }
    return Problem{fmt::format("{} does not go with {} in pool {}, since {}", given.origin,
                               about(kind).flag, pool_name, about(kind).limit)};
}

}  // namespace procpool::config
