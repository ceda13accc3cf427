#pragma once

#include <initializer_list>
#include <string_view>

#include "config/settings.hpp"

namespace procpool::config {

// What a pool's workers are. It decides which settings the pool can have.
enum class Kind {
    function,   // --function
    tagged,     // --framing tagged
    loop,       // Any other program that answers request after request on stdout.
    one_shot,   // --framing eof
    server,     // --worker-socket
    listening,  // A server under --listen.
};

Kind kind_of(const PoolSettings& pool);
std::string_view name(Kind kind);

class Kinds {
public:
    constexpr Kinds(std::initializer_list<Kind> kinds) {
        for (const Kind kind : kinds) members_ |= 1U << static_cast<unsigned>(kind);
    }

    [[nodiscard]] constexpr bool has(Kind kind) const { return overlaps({kind}); }
    [[nodiscard]] constexpr bool overlaps(Kinds other) const {
        return (members_ & other.members_) != 0;
    }
    [[nodiscard]] constexpr bool empty() const { return members_ == 0; }

private:
    unsigned members_ = 0;
};

constexpr Kinds stdio_kinds{Kind::function, Kind::tagged, Kind::loop, Kind::one_shot};
constexpr Kinds server_kinds{Kind::server, Kind::listening};

struct Assignment;

// Refuses a setting that is not for this pool's kind.
Outcome check_kind(const Assignment& given, const PoolSettings& pool);

}  // namespace procpool::config
