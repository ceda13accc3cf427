#include "worker/speaking/call_clock.hpp"

#include <algorithm>

namespace procpool::worker {

void CallClock::begin(Time now) {
    due_since_ = begun_at_ = now;
    draining_since_ = forever;
}

Duration CallClock::note_first_read(Time now) {
    // A caller's own timeout includes the loading.
    if (!calls_.first().timeout) due_since_ = now;
    if (draining()) draining_since_ = now;
    return now - begun_at_;
}

void CallClock::lengthen_drain(Duration load_time) {
    if (!settings_.drain_timeout_given) drain_timeout_ = std::max(drain_timeout_, load_time);
}

CallClock::Deadline CallClock::deadline(bool loading) const {
    const Call& call = calls_.first();
    if (loading && call.timeout.value_or(forever) > time_to_load()) {
        return {begun_at_ + time_to_load(), Limit::loading};
    }
    if (loading) return {begun_at_ + time_for(call), Limit::call};
    if (settings_.rules.traits.shared()) return {forever, Limit::call};
    // While the reader of a stream is behind, the worker is not read, so it cannot be late.
    const bool excused = call.paused && !call.abandoned && settings_.times_each_part;
    const Time answer = excused ? forever : due_since_ + time_for(call);
    const Time drain = draining_since_ + drain_timeout_;
    if (drain < answer && !call.overdue) return {drain, Limit::drain};
    return {answer, Limit::call};
}

Duration CallClock::time_for(const Call& call) const {
    if (!call.own_limit) return call.timeout.value_or(settings_.call_timeout);
    if (settings_.call_timeout_is_final) return settings_.call_timeout;
    return std::max(settings_.call_timeout, *call.own_limit + drain_timeout_);
}

Duration CallClock::time_to_load() const {
    return std::max(settings_.rules.start_timeout, settings_.call_timeout);
}

void CallClock::start_own_limit(Call& call, Time now) {
    call.own_limit = call.timeout;
    if (settings_.rules.traits.shared() && !call.timeout) call.own_limit = settings_.call_timeout;
    if (call.own_limit && !call.abandoned) set_own_deadline(call, now + *call.own_limit);
}

void CallClock::renew_own_limit(Call& call, Time now) {
    if (call.own_limit) set_own_deadline(call, call.paused ? forever : now + *call.own_limit);
}

void CallClock::note_abandoned(Call& call, Time now) {
    set_own_deadline(call, settings_.rules.traits.shared() ? now + drain_timeout_ : forever);
    if (calls_.all_abandoned()) draining_since_ = now;
}

Call* CallClock::take_expired(Time now) {
    if (next_own_deadline() > now) return nullptr;
    Call* call = calls_.find(own_deadlines_.begin()->second);
    forget(*call);
    return call;
}

void CallClock::set_own_deadline(Call& call, Time deadline) {
    if (call.deadline < forever) own_deadlines_.erase({call.deadline, call.number});
    call.deadline = deadline;
    if (deadline < forever)
        own_deadlines_.emplace_hint(own_deadlines_.end(), deadline, call.number);
}

}  // namespace procpool::worker
