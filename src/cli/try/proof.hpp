#pragma once

#include <optional>
#include <string>

#include "base/result.hpp"
#include "cli/try/alone.hpp"

// Tries settings on a private pool.
namespace procpool::cli {

// Of the program when it is run alone. Each time is counted from its start.
struct Timing {
    explicit Timing(const Runs& runs);

    Duration load;       // To its first read.
    Duration first;      // To the end of its work on the first sample.
    Duration slowest{};  // The same, for the slowest sample.
    bool exits;          // At the end of its input.
};

// Settings, and what a pool with them must reply.
struct Advice {
    FlagList flags;  // To follow the given ones.
    Texts outputs;   // What the program prints for each sample alone.
    Timing timing;
    bool varies = false;  // The outputs differ from run to run, so no reply can be compared.
    Texts replies{};      // Those that the pool gave in the proof.
    // Where `flags` give each request a new worker only to be safe: those that would not.
    std::optional<FlagList> reuse_flags{};

    [[nodiscard]] Advice with(const FlagList& more) const {
        Advice other = *this;
        other.flags = flags + more;
        return other;
    }
};

struct Proof {
    std::optional<Advice> advice{};
    std::string failure{};
    bool only_differs = false;  // A reply was wrong, but no call got an error.
};

// Sends each sample three times to a pool of two workers, in shuffled order.
Proof prove(const Subject& subject, Advice claim);

struct TimedCalls {
    Duration quickest = forever;
    bool replies_differ = false;
};

// Sends the first sample a few times to a pool of one worker.
Result<TimedCalls> time_calls(const Subject& subject, const Advice& advice);

}  // namespace procpool::cli
