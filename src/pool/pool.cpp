#include "pool/pool.hpp"

#include <algorithm>

namespace procpool::pool {
namespace {

std::size_t excess(std::size_t amount, std::size_t limit) {
    return amount > limit ? amount - limit : 0;
}

}  // namespace

Pool::Pool(Time now, const Rules& rules, std::uint32_t seed) : now_(now), backoff_(seed) {
    set_rules(rules);
    settle();
}

// ---- Events

void Pool::checkout(Time now, Ticket ticket, const Checkout& request) {
    catch_up(now);
    const auto [kind, limit] = request.patience;
    if (const auto refusal = closed()) {
        refuse(ticket, *refusal);
    } else if (roster_.count(Stage::idle) > 0 && queue_.empty()) {
        grant(ticket, request.use);
    } else if (kind == Patience::Kind::none && !request.again && demand() >= rules_.capacity()) {
        refuse(ticket, Refusal::full);
    } else if (!request.again && queue_.size() >= rules_.max_waiting &&
               demand() >= rules_.capacity()) {
        refuse(ticket, Refusal::queue_full);
    } else {
        Waiter waiter{ticket, request.use, now + rules_.wait_timeout, now + rules_.start_timeout};
        if (kind == Patience::Kind::none) waiter.deadline = waiter.start_deadline;
        if (kind == Patience::Kind::named) waiter.deadline = waiter.start_deadline = now + limit;
        queue_.add(waiter, request.again);
    }
    settle();
}

void Pool::cancel(Time now, Ticket ticket) {
    queue_.remove(ticket);
    advance(now);
}

void Pool::checkin(Time now, WorkerId id) {
    catch_up(now);
    if (Worker* worker = roster_.find(id); worker != nullptr && worker->busy()) {
        roster_.set_alarm(*worker, Alarm::lease, forever);
        if (++worker->uses == worker->traits.max_uses) {
            dismiss(*worker, {Reason::max_uses});
        } else if (worker->traits.resets && worker->stage != Stage::leaving && !stopping()) {
            tend(*worker, Chore::reset);
        } else {
            rest(*worker);
        }
    }
    settle();
}

void Pool::ready(Time now, WorkerId id) {
    catch_up(now);
    if (Worker* worker = roster_.find(id); worker != nullptr && worker->starting()) {
        roster_.set_alarm(*worker, Alarm::proof, now + proof_time);
        roster_.set_alarm(*worker, Alarm::age, now + worker->traits.max_age);
        if (worker->traits.announces) unproven_ = excess(unproven_, 1);
        if (worker->stage == Stage::starting) {
            backoff_.came_up();
            rest(*worker);
        } else if (worker->traits.announces) {
            admit(*worker);
        }
    }
    settle();
}

void Pool::replied(Time now, WorkerId id) {
    Worker* worker = roster_.find(id);
    if (worker == nullptr || worker->proven) return;
    catch_up(now);
    if (worker->busy()) prove(*worker);
    settle();
}

void Pool::tended(Time now, WorkerId id) {
    catch_up(now);
    if (Worker* worker = roster_.find(id); worker != nullptr && worker->busy()) rest(*worker);
    settle();
}

void Pool::retire(Time now, WorkerId id, Ending ending) {
    catch_up(now);
    if (Worker* worker = roster_.find(id)) dismiss(*worker, ending);
    settle();
}

void Pool::exited(Time now, WorkerId id, Ending ending) {
    catch_up(now);
    if (Worker* worker = roster_.find(id)) {
        const bool unbidden = worker->stage != Stage::stopping;
        dismiss(*worker, ending);
        roster_.remove(*worker, unbidden);
    }
    settle();
}

void Pool::resize(Time now, std::size_t size, std::size_t max_overflow) {
    catch_up(now);
    Rules resized = rules_;
    resized.size = size;
    resized.max_overflow = max_overflow;
    set_rules(resized);
    if (reload_) {
        Rules& other = proposing() ? *reload_->proposal : reload_->former_rules;
        other.size = size;
        other.max_overflow = max_overflow;
    }
    settle();
}

void Pool::stop(Time now, Time deadline) {
    stop_deadline_ = std::min(deadline, stop_deadline_.value_or(forever));
    if (reload_) end_reload(Reloaded::Verdict::stopped);
    for (const WorkerId id : roster_.ids()) {
        if (Worker& worker = *roster_.find(id); !worker.busy()) dismiss(worker, {Reason::stop});
    }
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
    while (roster_.next_alarm() <= now) {
        const auto [worker, alarm] = roster_.take_alarm();
        ring(*worker, alarm);
    }
    if (reload_ && reload_->deadline <= now) give_up_waiting();
    if (stopping() && *stop_deadline_ <= now) {
        stop_deadline_ = forever;
        for (const WorkerId id : roster_.ids()) dismiss(*roster_.find(id), {Reason::stop});
    }
}

void Pool::expire(const Waiter& waiter) {
    // Starts that only wait for a stopping worker's place are as good as under way.
    const std::size_t starts = roster_.count(Stage::starting) + (backoff_.active() ? 0 : missing());
    if (waiter.start_deadline > now_ && queue_.among_first(waiter.ticket, starts)) {
        queue_.postpone(waiter.ticket, waiter.start_deadline);
    } else {
        refuse(waiter.ticket, Refusal::timeout);
    }
}

void Pool::ring(Worker& worker, Alarm alarm) {
    switch (alarm) {
        case Alarm::proof:
            prove(worker);
            if (worker.stage == Stage::successor) admit(worker);
            break;
        case Alarm::age:
            if (worker.stage != Stage::leaving) aged_.insert(worker.id);
            break;
        case Alarm::probe: tend(worker, Chore::probe); break;
        case Alarm::chore:
            if (worker.stage == Stage::tending) roster_.move(worker, Stage::serving);
            break;
        case Alarm::lease: dismiss(worker, {Reason::lease_timeout}); break;
    }
}

Time Pool::next_deadline() const {
    Time next = std::min({queue_.next_deadline(), roster_.next_alarm(),
                          stop_deadline_.value_or(forever), reload_ ? reload_->deadline : forever});
    if (!above_size_ && linger_until_ > now_ && has_surplus()) next = std::min(next, linger_until_);
    if (!stopping() && backoff_.next_start() > now_) next = std::min(next, backoff_.next_start());
    return next;
}

// ---- Settling, after every event

void Pool::settle() {
    if (!stopping()) advance_succession();
    serve_waiters();
    above_size_ = demand() > excess(rules_.size, rules_.spares);
    if (above_size_) linger_until_ = now_ + rules_.overflow_linger;
    if (stopping()) return;
    stop_surplus();
    start_missing();
}

void Pool::serve_waiters() {
    if (const auto refusal = closed()) {
        while (!queue_.empty()) refuse(queue_.oldest().ticket, *refusal);
    }
    while (!queue_.empty() && roster_.count(Stage::idle) > 0) {
        const Waiter waiter = queue_.oldest();
        queue_.remove(waiter.ticket);
        grant(waiter.ticket, waiter.use);
    }
}

void Pool::stop_surplus() {
    while (roster_.count(Stage::idle) > 0 &&
           (kept() > rules_.capacity() || (has_surplus() && linger_until_ <= now_))) {
        Worker& worker = least_valuable_idle();
        dismiss(worker, {outdated_.contains(worker.id) ? Reason::reload : Reason::overflow});
    }
}

void Pool::start_missing() {
    while (missing() > 0 && roster_.total() < rules_.capacity() && backoff_.next_start() <= now_) {
        start(Stage::starting, rules_);
    }
    if (missing() == 0) roster_.forget_kept_slots();
}

// ---- Moves

void Pool::start(Stage stage, const Rules& rules) {
    Worker& worker = roster_.add(stage, rules.traits);
    worker.candidate = stage == Stage::successor && proposing();
    if (!worker.candidate) backoff_.started(worker.id);
    // Workers that share the load evenly would all wear out together, so the first go early.
    if (!worker.candidate && starts_ < rules.size) {
        worker.traits.max_uses -= worker.traits.max_uses / 2 * starts_++ / rules.size;
    }
    actions_.emplace_back(Start{worker.id, worker.slot, worker.candidate});
}

void Pool::grant(Ticket ticket, Use use) {
    auto& idle = roster_.in(Stage::idle);
    Worker& worker = rules_.strategy == Strategy::fifo ? idle.front() : idle.back();
    const bool loading = use != Use::lease && worker.uses == 0 && !worker.traits.announces;
    roster_.move(worker, loading ? Stage::loading : Stage::serving);
    roster_.set_alarm(worker, Alarm::probe, forever);
    if (use != Use::call) roster_.set_alarm(worker, Alarm::lease, now_ + rules_.lease_timeout);
    if (use == Use::lease) worker.leased = true;
    actions_.emplace_back(Grant{ticket, worker.id});
}

void Pool::refuse(Ticket ticket, Refusal refusal) {
    queue_.remove(ticket);
    actions_.emplace_back(Refuse{ticket, refusal});
}

void Pool::tend(Worker& worker, Chore chore) {
    roster_.move(worker, Stage::tending);
    roster_.set_alarm(worker, Alarm::chore, now_ + moment);
    actions_.emplace_back(Tend{worker.id, chore});
}

void Pool::rest(Worker& worker) {
    if (stopping()) return dismiss(worker, {Reason::stop});
    if (worker.stage == Stage::leaving) return dismiss(worker, {Reason::reload});
    roster_.move(worker, Stage::idle);
    roster_.set_alarm(worker, Alarm::chore, forever);
    roster_.set_alarm(worker, Alarm::probe, now_ + worker.traits.probe_every);
}

void Pool::prove(Worker& worker) {
    worker.proven = true;
    roster_.set_alarm(worker, Alarm::proof, forever);
    if (!worker.traits.announces) unproven_ = excess(unproven_, 1);
    backoff_.reset();
}

void Pool::dismiss(Worker& worker, Ending ending) {
    if (worker.stage == Stage::stopping) return;
    const bool failed_start = ending.unused && !worker.proven && !worker.leased;
    actions_.emplace_back(Retire{worker.id, ending.reason, failed_start});
    if (worker.stage == Stage::successor && reload_ && (worker.candidate || !proposing())) {
        fail_reload();
    } else if (failed_start) {
        backoff_.failed(worker.id, now_);
    }
    backoff_.left(worker.id);
    outdated_.erase(worker.id);
    aged_.erase(worker.id);
    roster_.clear_alarms(worker);
    roster_.move(worker, Stage::stopping);
}

void Pool::set_rules(const Rules& rules) {
    rules_ = rules;
    // The operator has said what size is wanted, so the surplus does not linger.
    above_size_ = false;
    linger_until_ = Time::min();
    const auto shown = [&](WorkerId id) {
        const Worker& worker = roster_.at(id);
        return (worker.stage == Stage::idle || worker.busy()) &&
               (worker.proven || worker.traits.announces);
    };
    const auto count = static_cast<std::size_t>(std::ranges::count_if(roster_.ids(), shown));
    unproven_ = excess(rules.size, count);
}

// ---- Questions

std::optional<Refusal> Pool::closed() const {
    if (stopping()) return Refusal::stopping;
    if (backoff_.failing() && roster_.count(Stage::idle) + roster_.busy() == 0) {
        return Refusal::unavailable;
    }
    return std::nullopt;
}

// A worker at a chore is nearly idle: a caller waits for it rather than cause a start.
std::size_t Pool::demand() const {
    return roster_.busy() - roster_.count(Stage::tending) + queue_.size();
}

std::size_t Pool::missing() const {
    // A failing pool refuses its callers, so with size 0 nothing else would make it try again.
    const std::size_t trial = backoff_.failing() ? 1 : 0;
    const std::size_t wanted = std::max({rules_.size, demand() + rules_.spares, trial});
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

// An outdated worker, else one that has never served, else the one just checked in.
Worker& Pool::least_valuable_idle() {
    auto& idle = roster_.in(Stage::idle);
    return *std::min_element(idle.rbegin(), idle.rend(), [&](const Worker& a, const Worker& b) {
        return std::pair(!outdated_.contains(a.id), a.uses > 0) <
               std::pair(!outdated_.contains(b.id), b.uses > 0);
    });
}

Census Pool::census() const {
    const std::size_t idle = roster_.count(Stage::idle);
    const std::size_t busy = roster_.busy();
    std::string_view state = busy < rules_.size ? "starting" : "overflow";
    if (busy + queue_.size() >= rules_.capacity()) state = "full";
    if (idle > 0) state = "ready";
    return {.starting = roster_.count(Stage::starting) + roster_.count(Stage::successor),
            .idle = idle,
            .busy = busy,
            .stopping = roster_.count(Stage::stopping),
            .overflow = excess(idle + busy, rules_.size),
            .waiting = queue_.size(),
            .state = state};
}

void Pool::take_actions(std::vector<Action>& actions) {
    actions.clear();
    actions.swap(actions_);
}

}  // namespace procpool::pool
