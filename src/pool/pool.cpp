// Which workers there are: starts, readiness, chores and retirements.

#include "pool/pool.hpp"

#include <algorithm>
#include <utility>

namespace procpool::pool {
namespace {

// A worker's life is counted in steps, and a step counts once however long it took. So time in
// which the supervisor was stopped, and saw nothing, proves nothing.
constexpr Duration proof_step = Pool::proof_time / 4;
// After a last step that ended this late, news of an exit may be waiting to be read.
constexpr Duration time_for_news = 50ms;

std::size_t excess(std::size_t amount, std::size_t limit) {
    return amount > limit ? amount - limit : 0;
}

}  // namespace

Pool::Pool(Time now, const Rules& rules, std::uint32_t seed) : now_(now), backoff_(seed) {
    set_rules(rules);
    settle();
}

// ---- Events

void Pool::ready(Time now, WorkerId id) {
    catch_up(now);
    if (WorkerRecord* worker = roster_.find(id); worker != nullptr && worker->starting()) {
        const bool checked = worker->traits.has_readiness_check;
        roster_.set_alarm(*worker, Alarm::proof, now + proof_step);
        roster_.set_alarm(*worker, Alarm::age, now + worker->traits.max_age);
        if (checked) unproven_ = excess(unproven_, 1);
        if (worker->stage == Stage::starting) {
            backoff_.came_up();
            rest(*worker);
        } else if (!is_candidate(*worker) && (checked || (reload_ && !proposing()))) {
            promote(*worker);
        }
    }
    settle();
}

void Pool::replied(Time now, WorkerId id) {
    WorkerRecord* worker = roster_.find(id);
    if (worker == nullptr || worker->has_replied) return;
    catch_up(now);
    if (worker->busy()) {
        worker->has_replied = true;
        prove(*worker);
        if (worker->traits.one_shot) dismiss_when_free(*worker, Reason::spent);
    }
    settle();
}

void Pool::tended(Time now, WorkerId id) {
    catch_up(now);
    WorkerRecord* worker = roster_.find(id);
    if (worker != nullptr && worker->stage != Stage::stopping && worker->traits.shared()) {
        worker->probe_is_due = false;
        roster_.set_alarm(*worker, Alarm::probe, now + worker->traits.probe_every);
    } else if (worker != nullptr && worker->busy() && worker->holders.empty()) {
        rest(*worker);
    }
    settle();
}

void Pool::outgrew(Time now, WorkerId id) {
    catch_up(now);
    // The replacement of one that has not been used would be as large.
    WorkerRecord* worker = roster_.find(id);
    if (worker != nullptr && worker->traits.unseen) return replace(now, id, Reason::max_memory);
    if (worker != nullptr && (worker->uses > 0 || !worker->holders.empty())) {
        dismiss_when_free(*worker, Reason::max_memory);
    }
    settle();
}

void Pool::retire(Time now, WorkerId id, Ending ending) {
    catch_up(now);
    if (WorkerRecord* worker = roster_.find(id)) dismiss(*worker, ending);
    settle();
}

void Pool::exited(Time now, WorkerId id, Ending ending) {
    catch_up(now);
    if (WorkerRecord* worker = roster_.find(id)) {
        const bool unbidden = worker->stage != Stage::stopping;
        dismiss(*worker, ending);
        roster_.remove(*worker, unbidden);
    }
    settle();
}

void Pool::resize(Time now, std::size_t size, std::size_t max_overflow) {
    catch_up(now);
    const auto resized = [&](Rules rules) {
        rules.size = size;
        rules.max_overflow = rules.traits.unseen ? 0 : max_overflow;
        return rules;
    };
    if (reload_) reload_->other_rules = resized(reload_->other_rules);
    set_rules(resized(rules_));
    settle();
}

void Pool::stop(Time now, Time deadline) {
    stop_deadline_ = std::min(deadline, stop_deadline_.value_or(forever));
    if (reload_) end_reload(Reloaded::Verdict::stopped);
    while (roster_.count(Stage::successor) > 0)
        dismiss(roster_.in(Stage::successor).front(), {Reason::stop});
    // Only the client of a connection can be told nothing, and so would not know to try again.
    for (const Caller& caller : queue_.all()) {
        if (caller.request.use != Use::connection) refuse(caller.ticket, Refusal::stopping);
    }
    serving_last_ = !queue_.empty();
    advance(now);
}

void Pool::advance(Time now) {
    catch_up(now);
    settle();
}

// ---- Time

// Every event begins here, so that an expired waiter cannot be served before its timer is seen.
void Pool::catch_up(Time now) {
    now_ = now;
    if (above_size_) linger_until_ = now + rules_.overflow_linger;
    while (queue_.next_deadline() <= now) expire(queue_.most_urgent());
    while (backlog_.next_deadline() <= now) refuse(backlog_.take_most_urgent(), Refusal::timeout);
    for (Time due; (due = roster_.next_alarm()) <= now;) {
        const auto [worker, alarm] = roster_.take_alarm();
        ring(*worker, alarm, now - due);
    }
    if (reload_ && reload_->deadline <= now) give_up_waiting();
    if (stopping() && *stop_deadline_ <= now) {
        stop_deadline_ = forever;
        serving_last_ = false;
        for (const WorkerId id : roster_.ids()) dismiss(*roster_.find(id), {Reason::stop});
    }
}

void Pool::ring(WorkerRecord& worker, Alarm alarm, Duration lateness) {
    switch (alarm) {
        case Alarm::proof: watch_proof(worker, lateness); break;
        case Alarm::age:
            if (worker.staying() && aged_.insert(worker.id).second)
                worker.leaves_for = Reason::max_age;
            break;
        case Alarm::probe: probe(worker); break;
        case Alarm::chore:
            if (worker.stage == Stage::tending) roster_.move(worker, Stage::serving);
            break;
        case Alarm::lease: end_leases(worker); break;
    }
}

void Pool::watch_proof(WorkerRecord& worker, Duration lateness) {
    worker.lived += proof_step;
    if (worker.lived < proof_time)
        return roster_.set_alarm(worker, Alarm::proof, now_ + proof_step);
    if (worker.lived == proof_time && lateness > time_for_news) {
        return roster_.set_alarm(worker, Alarm::proof, now_ + time_for_news);
    }
    prove(worker);
    if (worker.stage == Stage::successor) promote(worker);
}

Time Pool::next_deadline() const {
    Time next = std::min({queue_.next_deadline(), backlog_.next_deadline(), roster_.next_alarm(),
                          stop_deadline_.value_or(forever), reload_ ? reload_->deadline : forever});
    if (!above_size_ && linger_until_ > now_ && has_surplus()) next = std::min(next, linger_until_);
    if ((!stopping() || serving_last_) && backoff_.next_start() > now_)
        next = std::min(next, backoff_.next_start());
    if (room_expected_by_ > now_) next = std::min(next, room_expected_by_);
    return next;
}

// ---- Settling, after every event

void Pool::settle() {
    if (!stopping() && (wants_successor() || owes_retirement_)) advance_succession();
    serve_waiters();
    above_size_ = demand() > excess(rules_.size, rules_.spares);
    if (above_size_) linger_until_ = now_ + rules_.overflow_linger;
    if (serving_last_ && queue_.empty()) serving_last_ = false;
    if (stopping() && !serving_last_) return wind_down();
    stop_surplus();
    start_missing();
}

void Pool::wind_down() {
    if (roster_.in_place() == roster_.count(Stage::leaving) + roster_.count(Stage::stopping))
        return;
    for (const WorkerId id : roster_.ids()) dismiss_when_free(*roster_.find(id), Reason::stop);
}

void Pool::stop_surplus() {
    while (roster_.count(Stage::idle) > 0 &&
           (kept() > rules_.capacity() || (has_surplus() && linger_until_ <= now_))) {
        WorkerRecord& worker = least_valuable_idle();
        dismiss(worker, {outdated_.contains(worker.id) ? Reason::reload : Reason::overflow});
    }
    // Under load, a shared worker is never idle.
    for (WorkerRecord* worker; kept() > rules_.capacity() && (worker = roster_.least_shared());) {
        dismiss_when_free(*worker, Reason::overflow);
    }
    while (roster_.count(Stage::draining) > most_draining * rules_.capacity()) {
        WorkerRecord& oldest = roster_.in(Stage::draining).front();
        dismiss(oldest, {Reason::drain_timeout});
    }
}

void Pool::start_missing() {
    // A successor has the one place above capacity, and may take long to load.
    const std::size_t places = rules_.capacity() + roster_.count(Stage::successor);
    while (missing() > 0 && roster_.in_place() < places && backoff_.next_start() <= now_) {
        start(Stage::starting,
              rules_.traits.indexed ? roster_.take_index(rules_.capacity()) : std::nullopt);
    }
    if (missing() == 0) roster_.forget_kept_numbers();
}

// ---- Moves

void Pool::start(Stage stage, std::optional<std::size_t> index) {
    const bool candidate = stage == Stage::successor && proposing();
    WorkerRecord& worker =
        roster_.add({.index = index,
                     .generation = candidate ? reload_->generation : generation_,
                     .traits = (candidate ? reload_->other_rules : rules_).traits,
                     .started_at = now_,
                     .stage = stage});
    if (!candidate) backoff_.started(worker.id);
    // Workers that share the load evenly would all wear out together, so the first go early.
    if (!candidate && starts_ < rules_.size) {
        worker.traits.max_uses -= worker.traits.max_uses / 2 * starts_++ / rules_.size;
    }
    actions_.emplace_back(Start{worker.id, worker.slot, worker.generation, index});
}

// Its last holder has checked it in.
void Pool::take_back(WorkerRecord& worker) {
    roster_.set_alarm(worker, Alarm::lease, forever);
    if (worker.uses == worker.traits.max_uses && !worker.spent()) {
        // It may never have the second that would otherwise end a back-off.
        prove(worker);
        dismiss(worker, {Reason::max_uses});
    } else if (worker.traits.resets && worker.staying()) {
        tend(worker, Chore::reset);
    } else {
        rest(worker);
    }
}

void Pool::probe(WorkerRecord& worker) {
    if (worker.traits.shared()) {
        worker.probe_is_due = true;  // Until it is over.
        actions_.emplace_back(Tend{worker.id, Chore::probe});
    } else if (worker.stage == Stage::idle) {
        tend(worker, Chore::probe);
    } else {
        worker.probe_is_due = true;
    }
}

void Pool::tend(WorkerRecord& worker, Chore chore) {
    roster_.move(worker, Stage::tending);
    roster_.set_alarm(worker, Alarm::chore, now_ + moment);
    actions_.emplace_back(Tend{worker.id, chore});
}

void Pool::rest(WorkerRecord& worker) {
    if (!worker.staying()) return dismiss(worker, {worker.leaves_for});
    if (!worker.traits.shared() && std::exchange(worker.probe_is_due, false)) {
        return tend(worker, Chore::probe);
    }
    roster_.move(worker, Stage::idle);
    roster_.set_alarm(worker, Alarm::chore, forever);
    if (!worker.probe_is_due)
        roster_.advance_alarm(worker, Alarm::probe, now_ + worker.traits.probe_every);
}

void Pool::prove(WorkerRecord& worker) {
    roster_.set_alarm(worker, Alarm::proof, forever);
    if (!std::exchange(worker.proven, true) && !worker.traits.has_readiness_check) {
        unproven_ = excess(unproven_, 1);
    }
    backoff_.reset();
}

void Pool::dismiss_when_free(WorkerRecord& worker, Reason reason) {
    if (!worker.busy()) return dismiss(worker, {reason});
    if (worker.staying() || reason == Reason::spent) worker.leaves_for = reason;
    if (!worker.staying()) return;
    outdated_.erase(worker.id);
    aged_.erase(worker.id);
    roster_.move(worker, worker.traits.shared() ? Stage::draining : Stage::leaving);
}

void Pool::dismiss(WorkerRecord& worker, Ending ending) {
    if (worker.stage == Stage::stopping) return;
    // One that never reads has failed to start, however long it has lived.
    const bool failed_start = ending.never_served && (ending.reason == Reason::start_timeout ||
                                                      (!worker.proven && !worker.was_leased));
    const bool fails_reload =
        worker.stage == Stage::successor && reload_ && worker.generation == reload_->generation;
    actions_.emplace_back(Retire{worker.id, ending.reason, failed_start});
    for (const Caller& holder : worker.holders.all()) strand(holder, worker);
    worker.holders = {};
    outdated_.erase(worker.id);
    aged_.erase(worker.id);
    roster_.clear_alarms(worker);
    roster_.move(worker, Stage::stopping);
    if (fails_reload) {
        fail_reload();
    } else if (failed_start) {
        backoff_.failed(worker.id, now_);
    }
    backoff_.left(worker.id);
}

void Pool::set_rules(const Rules& rules) {
    rules_ = rules;
    backlog_.set_limit(rules.capacity() * rules.traits.batch);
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

// ---- Questions

// A worker at a chore is nearly idle: a caller waits for it rather than cause a start.
// It is in workers, so shared ones count by their places.
std::size_t Pool::demand() const {
    const std::size_t for_waiters = in_workers(queue_.size() + rules_.traits.concurrency - 1);
    return excess(roster_.busy() - roster_.count(Stage::tending) + for_waiters,
                  in_workers(roster_.vacancies()));
}

std::size_t Pool::missing() const {
    // A failing pool refuses its callers, so with size 0 nothing else would make it try again.
    const std::size_t trial = backoff_.failing() ? 1 : 0;
    const std::size_t wanted =
        stopping() ? demand() : std::max({rules_.size, demand() + rules_.spares, trial});
    return excess(std::min(wanted, rules_.capacity()),
                  roster_.count(Stage::starting) + roster_.count(Stage::idle) + roster_.busy());
}

// The workers that can be counted on. One that is loading is not yet worth a warm one's life.
std::size_t Pool::kept() const {
    return excess(
        roster_.count(Stage::idle) + roster_.count(Stage::serving) + roster_.count(Stage::tending),
        owes_retirement_ ? 1 : 0);
}

bool Pool::has_surplus() const {
    return kept() > rules_.size && roster_.count(Stage::idle) > rules_.spares;
}

// An outdated worker, else one that has never served, else one with no keys, else the one just
// checked in.
WorkerRecord& Pool::least_valuable_idle() {
    auto& idle = roster_.in(Stage::idle);
    const auto value = [this](const WorkerRecord& worker) {
        const bool has_keys = worker.home.value_or(rules_.size) < rules_.size;
        return std::tuple(!outdated_.contains(worker.id), worker.uses > 0, has_keys);
    };
    return *std::min_element(idle.rbegin(), idle.rend(),
                             [&](const auto& a, const auto& b) { return value(a) < value(b); });
}

Census Pool::census() const {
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
            .waiting = queue_.size(),
            .state = state};
}

void Pool::take_actions(std::vector<Action>& actions) {
    actions.clear();
    actions.swap(actions_);
}

}  // namespace procpool::pool
