#include "worker/gate.hpp"

#include <algorithm>
#include <utility>

namespace procpool::worker {
namespace {

// A worker is mostly back in its read sooner than a timer can ring, and a sighting is no older.
constexpr Duration moment = 1ms;
// A worker that stays busy may be waiting at a new post, as when Go moves to another thread.
constexpr Duration first_survey = 10ms;
constexpr Duration longest_delay = 100ms;
constexpr Duration longest_stillness = 1s;
constexpr Duration one_survey_only = Duration::min();
constexpr int most_naps = 3;

}  // namespace

void Gate::on_requests(std::size_t count, bool hold) {
    output_ = Output::reply;
    requests_ = count;
    replies_ = 0;
    // One stray line makes a batch look complete while its last reply is still to come.
    hold_ = !named_ && (hold || count > 1);
    seen_at_ = Time::min();
}

Gate::Verdict Gate::on_reply() {
    if (++replies_ < requests_) return hold_ ? Verdict::await_more : Verdict::release;
    output_ = Output::surplus;
    return hold_ ? Verdict::hold : Verdict::release;
}

void Gate::on_retraction() {
    output_ = Output::reply;
    --replies_;
}

void Gate::on_release() {
    if (output_ == Output::surplus) output_ = Output::stray;
}

Gate::Step Gate::begin_wait(Time now, Duration patience) {
    // It may have been given up only because the machine was slow, so it is looked at now and then.
    if (trust_ == Trust::blind && now - wait_.began > longest_stillness) {
        wait_ = {.began = now, .patience = one_survey_only};
        return Step::survey;
    }
    if (!guards() || seen_at_ > now - moment) return Step::open;
    if (trust_ == Trust::unsure) patience = std::min(patience, longest_stillness);
    wait_ = {.began = now, .patience = patience, .next_survey = first_survey};
    return Step::look;
}

Gate::Step Gate::on_look(Seen seen, Time now) {
    wait_.last_look = seen;
    if (seen == Seen::busy)
        return now - wait_.began < wait_.next_survey ? Step::wait : Step::survey;
    if (seen == Seen::unknown || trust_ == Trust::undecided) return Step::survey;
    seen_at_ = now;
    return Step::open;
}

Gate::Step Gate::on_survey(const Sighting& sighting, Time now) {
    const Duration waited = now - wait_.began;
    if (sighting.seen == Seen::waiting) {
        learn(sighting);
        seen_at_ = now;
        return Step::open;
    }
    // A survey fails when we have no descriptors left, but a look needs none.
    if (sighting.hidden && wait_.last_look == Seen::waiting) return Step::open;
    wait_.next_survey = waited + std::min(waited, longest_stillness);
    if (!is_in_vain(sighting, waited)) return Step::wait;
    // One that was only slow to load gets another chance after its first reply.
    if (output_ != Output::banner) trust_ = Trust::blind;
    plain_ = false;
    return Step::open;
}

Duration Gate::delay(Time now) const {
    const Duration waited = now - wait_.began;
    if (waited < moment && wait_.last_look == Seen::busy) return {};
    return std::clamp(waited / 16, moment, longest_delay);
}

void Gate::learn(const Sighting& sighting) {
    const pid_t writer = sighting.posts.back().thread;
    const Written before = writer == writer_ ? written_ : Written();
    const Written after = sighting.written.value_or(Written());
    // A thread that only reads waits all the time, whatever the others are doing.
    const bool others_work = sighting.written && trust_ != Trust::sure &&
                             (after.by_it <= before.by_it || after.by_others > before.by_others);
    const bool sure = sighting.plain && !others_work && trust_ != Trust::unsure;
    if (output_ != Output::banner) trust_ = sure ? Trust::sure : Trust::unsure;
    plain_ = sighting.plain;
    writer_ = writer;
    written_ = after;
}

// Whether the worker may want input without ever being seen to wait for it.
bool Gate::is_in_vain(const Sighting& sighting, Duration waited) {
    if (sighting.hidden && wait_.last_look == Seen::unknown) return true;
    if (plain_) return false;
    if (waited > wait_.patience) return true;
    // The start of a pipeline waits, so the rest is probably at work, naps and all.
    if (!sighting.posts.empty() && waited <= longest_stillness) return false;
    if (sighting.running || sighting.has_alarm) wait_.last_stir = waited;
    if (!sighting.nap.empty() && std::exchange(wait_.last_nap, sighting.nap) != sighting.nap) {
        ++wait_.naps;
    }
    // It may look for input between its naps, or have passed its stdin to a process that is not
    // its own, as ssh can.
    return wait_.naps > most_naps || waited - wait_.last_stir > longest_stillness;
}

}  // namespace procpool::worker
