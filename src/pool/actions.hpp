#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <variant>

#include "base/reason.hpp"
#include "pool/checkout.hpp"

namespace procpool::pool {

// The settings that a worker is started under: the first are 0, and each reload brings new ones.
enum class Generation : std::uint64_t {};

enum class Refusal {
    full,
    queue_full,
    timeout,
    unavailable,
    unread,  // Even a worker that was started for it died without reading it.
    stopping,
};
enum class Chore { probe, reset };

// Start a worker, then report `ready`, `retire` or `exited`.
struct Start {
    WorkerId worker;
    std::size_t slot;
    Generation generation{};
    std::optional<std::size_t> index{};
    bool operator==(const Start&) const = default;
};

// Lend the worker until `checkin`. Grants of one worker that come together are a batch. If the
// worker answers in turn, a grant while it is busy sends that call ahead.
struct Grant {
    Ticket ticket;
    WorkerId worker;
    bool operator==(const Grant&) const = default;
};

struct Refuse {
    Ticket ticket;
    Refusal refusal;
    bool operator==(const Refuse&) const = default;
};

// The worker's call is slow. Take back the calls that were sent ahead, and report `hand_back`.
struct Recall {
    WorkerId worker;
    bool operator==(const Recall&) const = default;
};

// This holder's time with a shared worker is over. The others keep theirs.
struct Evict {
    Ticket ticket;
    WorkerId worker;
    bool operator==(const Evict&) const = default;
};

// Send the worker the chore's request, then report `tended`. A shared one may be lent meanwhile.
struct Tend {
    WorkerId worker;
    Chore chore;
    bool operator==(const Tend&) const = default;
};

// Take the worker from its holders, stop it if it still runs, and report `exited` unless that is
// done. Every worker gets exactly one.
struct Retire {
    WorkerId worker;
    Reason reason;
    bool failed_start = false;
    bool fails_reload = false;
    bool operator==(const Retire&) const = default;
};

// These are now the pool's settings: a reload's once they are proven, or the old ones again.
struct Adopt {
    Generation generation;
    bool operator==(const Adopt&) const = default;
};

// Every reload gets exactly one.
struct Reloaded {
    enum class Verdict { done, start_failed, no_room, stopped };
    Verdict verdict;
    bool operator==(const Reloaded&) const = default;
};

// A worker that the operator named is lent no more; or else stays, since starts keep failing.
struct Replaced {
    WorkerId worker;
    bool done;
    bool operator==(const Replaced&) const = default;
};

using Action =
    std::variant<Start, Grant, Refuse, Recall, Evict, Tend, Retire, Adopt, Reloaded, Replaced>;

}  // namespace procpool::pool
