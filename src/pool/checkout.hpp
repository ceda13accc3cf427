#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "base/time.hpp"

namespace procpool::pool {

// No id is ever used twice, and 0 is nobody.
enum class Ticket : std::uint64_t {};  // One checkout. A later one has a higher number.
enum class WorkerId : std::uint64_t {};
enum class ClientId : std::uint64_t {};  // Someone who may have many checkouts at once.

// What a caller wants a worker for.
enum class Use { call, stream, lease, connection };

enum class Priority { high, normal, low };
inline constexpr std::array priorities{Priority::high, Priority::normal, Priority::low};

// How long a caller will queue.
struct Patience {
    enum class Kind {
        usual,  // The pool's wait_timeout, or longer for a start that is under way.
        none,   // Only for a start.
        named,  // Exactly `limit`.
    };
    Kind kind = Kind::usual;
    Duration limit{};
};

struct Checkout {
    Use use = Use::call;
    Patience patience{};
    ClientId client{};
    bool paused = false;  // Whether its client is paused; see Pool::pause.
    Priority priority = Priority::normal;
    std::optional<std::uint64_t> key{};  // A hash.
    std::size_t bytes = 0;               // Of a call's request.
    bool timed = false;                  // The call has a timeout of its own.
    bool may_split = false;              // Some loop workers would take its request for two.
    bool pauses = false;                 // Its request is sent some time after its grant.
    bool accepted = false;  // It was let in before, and stepped aside. No queue is too full for it.
    WorkerId preferred{};   // It gets this worker if that has room, but never waits for it.

    // Only a kept call pauses, or steps aside.
    [[nodiscard]] bool is_plain_call() const { return use == Use::call && !pauses && !accepted; }
};

// A checkout, from when it was asked for until it is over.
struct Caller {
    Ticket ticket{};
    Checkout checkout{};
    Time asked_at{};
    Time held_until = forever;   // Once it has a worker.
    Time waits_until = forever;  // For when it is sent ahead, and handed back.
    bool retried = false;        // It has lost a worker that had not read its request.

    // When a wait that began at `start` ends, if the caller named a limit.
    [[nodiscard]] Time named_deadline(Time start) const {
        const auto [kind, limit] = checkout.patience;
        return kind == Patience::Kind::named ? start + limit : forever;
    }
};

}  // namespace procpool::pool
