#include "worker/speaking/gate.hpp"

#include <algorithm>

namespace procpool::worker {
namespace {

// A worker is mostly back in its read sooner than a timer can ring.
constexpr Duration moment = 1ms;
// A worker that stays busy may be waiting in a new place, as when Go moves to another thread.
constexpr Duration first_survey = 10ms;
constexpr Duration longest_delay = 100ms;
constexpr Duration longest_stillness = 1s;
// The kernel counts a write only after it has woken the reader, which may take the writer's core.
constexpr Duration time_to_count = 100ms;

bool waits_in(const Survey& survey, Wait::Way way) {
    return std::ranges::find(survey.waits, way, &Wait::way) != survey.waits.end();
}

}  // namespace

void Gate::on_requests(std::size_t count) {
    output_ = Output::reply;
    requests_ = count;
    replies_ = 0;
    just_seen_ = false;
}

void Gate::on_reply(std::size_t bytes) {
    if (!reader_writes_) first_reply_bytes_ += bytes;
    if (++replies_ == requests_) output_ = Output::surplus;
}

void Gate::on_release() {
    if (output_ == Output::surplus) output_ = Output::stray;
}

void Gate::begin_wait(Time now, Duration patience) {
    wait_ = {.began = now, .patience = patience, .next_survey = first_survey};
}

Gate::Step Gate::on_look(Seen seen, Time now) {
    wait_.last_look = seen;
    if (seen == Seen::busy)
        return now - wait_.began < wait_.next_survey ? Step::wait : Step::survey;
    if (seen == Seen::unknown || !reader_writes_) return Step::survey;
    just_seen_ = true;
    return Step::open;
}

Gate::Step Gate::on_survey(const Survey& survey, Time now) {
    const Duration waited = now - wait_.began;
    wait_.next_survey = waited + std::min(waited, longest_stillness);
    if (output_ == Output::banner) return judge_start(survey, waited);
    const Step step = judge_finish(survey, waited);
    just_seen_ = step == Step::open;
    return step;
}

Duration Gate::delay(Time now) const {
    const Duration waited = now - wait_.began;
    if (waited < moment && wait_.last_look == Seen::busy) return {};
    return std::clamp(waited / 16, moment, longest_delay);
}

// Little is certain before the first reply: a poll may be one glance, with only reads to follow,
// and a program that changes its user is hidden for a moment.
Gate::Step Gate::judge_start(const Survey& survey, Duration waited) {
    const bool is_waiting = survey.seen == Seen::waiting;
    if (holds_ && waits_in(survey, Wait::Way::event_loop)) return refuse(Obstacle::event_loop);
    // Or each new worker would run one request, and lose its reply.
    if (holds_ && precedent_.obstacle && !precedent_.seen_to_finish &&
        (survey.closed || (is_waiting && (!survey.plain || survey.writes.size() > 1)))) {
        return refuse(*precedent_.obstacle);
    }
    start_ = !is_waiting ? Start::unseen : survey.plain ? Start::in_read : Start::in_poll;
    before_first_request_ = survey.writes;
    if (is_waiting || survey.closed) return Step::open;

    // One that seems to be loading no more may look for input between short sleeps, or have passed
    // its stdin to a process that is not its own, as ssh can.
    if (survey.running || survey.sleeps_long || (holds_ && !survey.waits.empty())) {
        wait_.last_at_work = waited;
    }
    const bool in_vain = waited > wait_.patience || waited - wait_.last_at_work > longest_stillness;
    return in_vain ? Step::open : Step::wait;
}

Gate::Step Gate::judge_finish(const Survey& survey, Duration waited) {
    if (survey.plain) return reader_writes_ ? Step::open : judge_writer(survey, waited);
    if (survey.closed) return refuse(Obstacle::hidden);
    // A survey fails when we have no descriptors left, but a look needs none.
    if (survey.seen == Seen::unknown && wait_.last_look == Seen::waiting) return Step::open;
    // A program that is known to block in a read may still glance at its input while it works.
    if (precedent_.seen_to_finish) return Step::wait;
    if (waits_in(survey, Wait::Way::poll) || waits_in(survey, Wait::Way::event_loop)) {
        return refuse(Obstacle::event_loop);
    }
    return survey.relayed ? refuse(Obstacle::relay) : Step::wait;
}

// A thread that only reads is blocked all the time, whatever the others are doing. So the bytes
// that each thread has written since the first request must show that no other wrote the reply.
Gate::Step Gate::judge_writer(const Survey& survey, Duration waited) {
    std::uint64_t by_reader = 0;
    std::uint64_t by_others = 0;
    bool others_run = false;
    for (const Writes& now : survey.writes) {
        if (!now.bytes && survey.writes.size() > 1) return refuse(Obstacle::hidden);
        const auto before = std::ranges::find(before_first_request_, now.thread, &Writes::thread);
        const std::uint64_t earlier =
            before == before_first_request_.end() ? 0 : before->bytes.value_or(0);
        const bool reads = now.thread == survey.waits.back().thread;
        (reads ? by_reader : by_others) += now.bytes.value_or(0) - earlier;
        others_run = others_run || (!reads && now.running);
    }
    const std::uint64_t reply = first_reply_bytes_;
    const bool others_may_have = by_others >= reply;
    // If both may have, as when both keep a log, an exact count or an earlier worker decides.
    const bool reader_did = (by_reader == reply && by_others != reply) ||
                            (by_reader >= reply && precedent_.seen_to_finish);
    if (!reader_did && others_may_have) return refuse(Obstacle::other_thread);
    if (!reader_did && others_run && waited < time_to_count) return Step::wait;
    reader_writes_ = precedent_.seen_to_finish = true;
    before_first_request_.clear();
    return Step::open;
}

Gate::Step Gate::refuse(Obstacle obstacle) {
    precedent_.obstacle = obstacle_ = obstacle;
    return Step::refuse;
}

}  // namespace procpool::worker
