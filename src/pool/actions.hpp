#pragma once

#include <cstddef>
#include <cstdint>
#include <variant>

#include "base/reason.hpp"

namespace procpool::pool {

// Neither kind of id is ever used twice, and 0 is nobody.
enum class WorkerId : std::uint64_t {};
enum class Ticket : std::uint64_t {};  // One checkout.

enum class Refusal { full, queue_full, timeout, unavailable, stopping };
enum class Chore { probe, reset };

// Start a worker, then report `ready`, `retire` or `exited`.
struct Start {
    WorkerId worker;
    std::size_t slot;
    bool candidate = false;  // It tries the settings that a reload proposes.
    bool operator==(const Start&) const = default;
};

// Lend the worker until `checkin`.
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

// Send the worker the chore's request, then report `tended`.
struct Tend {
    WorkerId worker;
    Chore chore;
    bool operator==(const Tend&) const = default;
};

// End the worker's lease, stop it if it still runs, and report `exited` unless that is done.
// Every worker gets exactly one.
struct Retire {
    WorkerId worker;
    Reason reason;
    bool failed_start = false;
    bool operator==(const Retire&) const = default;
};

// The candidate has proved itself: from now on, start every worker as it was started.
struct Adopt {
    bool operator==(const Adopt&) const = default;
};

// A later worker of the adopted settings has failed: start every worker as before the reload.
struct Revert {
    bool operator==(const Revert&) const = default;
};

// Every reload gets exactly one.
struct Reloaded {
    enum class Verdict { done, start_failed, no_room, stopped };
    Verdict verdict;
    bool operator==(const Reloaded&) const = default;
};

using Action = std::variant<Start, Grant, Refuse, Tend, Retire, Adopt, Revert, Reloaded>;

}  // namespace procpool::pool
