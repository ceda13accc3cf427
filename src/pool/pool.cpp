// What concerns the pool as a whole: the operator's events, and the steps that begin and end every
// event. pool.hpp says which file has the rest.

#include "pool/pool.hpp"

#include <algorithm>

#include "pool/excess.hpp"

namespace procpool::pool {

Pool::Pool(Time now, const Rules& rules, std::uint32_t seed)
    : configured_sizes_(rules.size, rules.max_overflow), now_(now), backoff_(seed) {
    set_rules(rules);
    settle();
}

// ---- The operator

void Pool::resize(Time now, std::size_t size, std::size_t max_overflow) {
    catch_up(now);
    const auto resized = [&](Rules rules) {
        rules.size = size;
        rules.max_overflow = rules.traits.accepts_by_itself ? 0 : max_overflow;
        return rules;
    };
    if (reload_) reload_->other_rules = resized(reload_->other_rules);
    set_rules(resized(rules_));
    settle();
}

void Pool::stop(Time now, Time deadline) {
    stop_deadline_ = std::min(deadline, stop_deadline_.value_or(forever));
    if (reload_) end_reload(Reloaded::Verdict::stopped);
    while (roster_.count(Stage::successor) > 0) {
        retire_now(roster_.in(Stage::successor).front(), {Reason::stop});
    }
    // A gateway's client cannot be told to try again, so it is still served. The others are told.
    for (const Caller& caller : queue_.all()) {
        if (caller.checkout.use != Use::connection) refuse(caller.ticket, Refusal::stopping);
    }
    serving_last_connections_ = !queue_.empty();
    advance(now);
}

void Pool::set_rules(const Rules& rules) {
    rules_ = rules;
    backlog_.set_limit(rules.capacity() * rules.traits.batch * rules.traits.concurrency);
    homes_.resize(rules.size);
    retire_high_indexes();
    // The operator has said what size is wanted, so the surplus does not linger.
    above_size_ = false;
    linger_until_ = Time::min();
    const auto shown = [&](WorkerId id) {
        const WorkerRecord& worker = roster_.at(id);
        return (worker.stage == Stage::idle || worker.busy()) && worker.stage != Stage::draining &&
               (worker.proven || worker.traits.has_readiness_check);
    };
    const auto count = static_cast<std::size_t>(std::ranges::count_if(roster_.ids(), shown));
    unproven_ = excess(rules.size, count);
}

// ---- Before and after every event

// Every event comes here before it serves anyone, so no waiter is served after its time is up.
void Pool::catch_up(Time now) {
    now_ = now;
    if (above_size_) linger_until_ = now + rules_.overflow_linger;
    while (queue_.next_deadline() <= now) expire(queue_.first_to_expire());
    while (backlog_.next_deadline() <= now) {
        refuse(backlog_.take_first_to_expire(), Refusal::timeout);
    }
    for (Time due; (due = roster_.next_alarm()) <= now;) {
        const auto [worker, alarm] = roster_.take_alarm();
        ring(*worker, alarm, now - due);
    }
    if (reload_ && reload_->deadline <= now) on_reload_deadline();
    if (stopping() && *stop_deadline_ <= now) {
        stop_deadline_ = forever;
        serving_last_connections_ = false;
        for (const WorkerId id : roster_.ids()) retire_now(*roster_.find(id), {Reason::stop});
    }
}

// Every event ends here, so that no event has to work out all that follows from it.
void Pool::settle() {
    if (!stopping() && (wants_successor() || owes_retirement_)) advance_succession();
    serve_waiters();
    above_size_ = demand() > excess(rules_.size, rules_.spares);
    if (above_size_) linger_until_ = now_ + rules_.overflow_linger;
    if (serving_last_connections_ && queue_.empty()) serving_last_connections_ = false;
    if (stopping() && !serving_last_connections_) {
        wind_down();
    } else {
        retire_surplus();
        start_missing();
    }
    if (!requested_.empty()) report_replacements();
}

// ---- For whoever runs the pool

void Pool::advance(Time now) {
    catch_up(now);
    settle();
}

Time Pool::next_deadline() const {
    Time next = std::min({queue_.next_deadline(), backlog_.next_deadline(), roster_.next_alarm(),
                          stop_deadline_.value_or(forever), reload_ ? reload_->deadline : forever});
    if (!above_size_ && linger_until_ > now_ && has_surplus()) next = std::min(next, linger_until_);
    if ((!stopping() || serving_last_connections_) && backoff_.next_start() > now_) {
        next = std::min(next, backoff_.next_start());
    }
    if (room_expected_by_ > now_) next = std::min(next, room_expected_by_);
    return next;
}

Counts Pool::counts() const {
    const std::size_t idle = roster_.count(Stage::idle);
    const std::size_t busy = roster_.busy();
    std::string_view state = busy < rules_.size ? "starting" : "overflow";
    if (busy + in_workers(queue_.size()) >= rules_.capacity()) state = "full";
    if (has_vacancy()) state = "ready";
    return {.starting = roster_.count(Stage::starting) + roster_.count(Stage::successor),
            .idle = idle,
            .busy = busy,
            .stopping = roster_.count(Stage::stopping) + roster_.count(Stage::draining),
            .overflow = excess(idle + busy, rules_.size),
            .waiting = waiting(),
            .state = state};
}

void Pool::take_actions(std::vector<Action>& actions) {
    actions.clear();
    actions.swap(actions_);
}

}  // namespace procpool::pool
