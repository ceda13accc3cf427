#pragma once

#include <set>

#include "config/settings.hpp"
#include "worker/speaking/calls.hpp"

namespace procpool::worker {

// The time limits of one worker's calls. The time is passed in, and the owner sets the timer.
//
// The worker has a deadline for its next answer, and is given up if it misses that. A call may also
// have a limit of its own, which fails that call alone.
class CallClock {
public:
    enum class Limit { loading, drain, call };
    struct Deadline {
        Time time;
        Limit limit;
    };

    CallClock(const config::PoolSettings& settings, const Calls& calls)
        : settings_(settings), calls_(calls), drain_timeout_(settings.drain_timeout) {}

    // ---- The worker's deadline

    // An idle worker has been given a call.
    void begin(Time now);
    // Loading is over, so --call-timeout starts. Returns how long the call has waited for that.
    Duration note_first_read(Time now);
    // The time for the next answer or part begins.
    void note_progress(Time now) { due_since_ = now; }
    // Nobody waits for the answers, so the worker has only --drain-timeout more.
    void begin_drain(Time now) { draining_since_ = std::min(draining_since_, now); }
    // Waiting for a cancelled call costs less than starting another worker, which takes this long.
    void lengthen_drain(Duration load_time);

    [[nodiscard]] bool draining() const { return draining_since_ < forever; }
    // There must be a call. `loading` is whether the worker has yet to read its first request.
    [[nodiscard]] Deadline deadline(bool loading) const;
    [[nodiscard]] Duration time_for(const Call& call) const;
    [[nodiscard]] Duration time_to_load() const;

    // ---- The calls' own limits

    void start_own_limit(Call& call, Time now);
    // After a part, a pause or the end of a pause.
    void renew_own_limit(Call& call, Time now);
    // Only a shared worker's call needs a limit after that, since the worker's own covers others.
    void note_abandoned(Call& call, Time now);
    void forget(Call& call) { set_own_deadline(call, forever); }
    void forget_all() { own_deadlines_.clear(); }

    [[nodiscard]] Time next_own_deadline() const {
        return own_deadlines_.empty() ? forever : own_deadlines_.begin()->first;
    }
    // A call whose own limit has passed, which is then forgotten, or null.
    Call* take_expired(Time now);

private:
    void set_own_deadline(Call& call, Time deadline);

    const config::PoolSettings& settings_;
    const Calls& calls_;
    Duration drain_timeout_;
    Time begun_at_{};
    Time due_since_{};
    Time draining_since_ = forever;
    std::set<std::pair<Time, CallNumber>> own_deadlines_;
};

}  // namespace procpool::worker
