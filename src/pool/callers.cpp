// Who gets which worker, and when. A checkout goes from the backlog to the queue to a worker, and
// skips those where it need not wait.

#include "pool/pool.hpp"

namespace procpool::pool {

// ---- Events

void Pool::checkout(Time now, Ticket ticket, const Checkout& checkout) {
    catch_up(now);
    const Caller caller{ticket, checkout, now};
    if (closed_to(caller) || !backlog_.defer(caller)) admit(caller);
    settle();
}

void Pool::checkin(Time now, WorkerId id, Ticket ticket) {
    catch_up(now);
    WorkerRecord* worker = roster_.find(id);
    if (const auto holder = worker != nullptr ? worker->holders.remove(ticket) : std::nullopt) {
        ++worker->uses;
        worker->deserted = false;
        // A connection's end is the end of a stdio worker's stdin.
        if (holder->checkout.use == Use::connection && !worker->traits.server) {
            retire_when_free(*worker, Reason::spent);
        }
        if (worker->in_turn && holder->checkout.use == Use::call) note_pace(*worker);
        roster_.recount(*worker);
        if (worker->holders.empty()) take_back(*worker);
    } else {
        stranded_.erase(ticket);
    }
    settle();
}

void Pool::give_up(Time now, WorkerId id, Ticket ticket, Reason reason) {
    catch_up(now);
    if (WorkerRecord* worker = roster_.find(id)) {
        const auto holders = worker->holders.all();
        const auto holder = std::ranges::find(holders, ticket, &Caller::ticket);
        if (holder != holders.end() && worker->traits.shared() && holders.size() > 1) {
            remove_holder(*worker, *holder);
            // These two reasons blame the worker. The others concern only this holder's connection.
            if (reason == Reason::closed_stream || reason == Reason::holder_failed) {
                retire_when_free(*worker, reason);
            }
        } else if (holder != holders.end()) {
            retire_now(*worker, {reason});
        }
    }
    settle();
}

void Pool::deserted(Time now, WorkerId id) {
    catch_up(now);
    if (WorkerRecord* worker = roster_.find(id)) worker->deserted = !worker->holders.empty();
    settle();
}

void Pool::cancel(Time now, Ticket ticket, ClientId client) {
    if (const auto waiter = queue_.remove(ticket)) {
        backlog_.left_queue(*waiter);
    } else if (stranded_.erase(ticket) == 0) {
        backlog_.remove(client, ticket);
    }
    advance(now);
}

void Pool::retry(Time now, Ticket ticket) {
    catch_up(now);
    if (auto found = stranded_.extract(ticket)) {
        auto& [caller, may_retry] = found.mapped();
        caller.retried = true;
        may_retry ? admit(caller) : refuse(ticket, Refusal::unread);
    }
    settle();
}

void Pool::pause(Time now, ClientId client, bool paused) {
    backlog_.pause(client, paused);
    advance(now);
}

void Pool::urge(Time now, Ticket ticket, ClientId client) {
    backlog_.urge(client, ticket);
    advance(now);
}

// ---- Waiting

void Pool::admit(const Caller& caller) {
    const Patience::Kind patience = caller.checkout.patience.kind;
    if (const auto refusal = closed_to(caller)) return refuse(caller.ticket, *refusal);
    if (has_vacancy() && queue_.empty()) return lend(caller);
    const std::size_t taken =
        roster_.busy() - roster_.count(Stage::tending) + in_workers(queue_.size());
    const bool full = !caller.retried && !caller.checkout.accepted && taken >= rules_.capacity();
    if (full && patience == Patience::Kind::none) return refuse(caller.ticket, Refusal::full);
    if (full && waiting() >= rules_.max_waiting) {
        return refuse(caller.ticket, Refusal::queue_full);
    }

    Waiter waiter{caller, now_ + rules_.wait_timeout, now_ + rules_.start_timeout};
    if (patience == Patience::Kind::named) {
        waiter.start_deadline = caller.named_deadline(caller.retried ? now_ : caller.asked_at);
    }
    if (patience != Patience::Kind::usual) waiter.deadline = waiter.start_deadline;
    waiter.caller.waits_until = waiter.deadline;
    WorkerRecord* leader =
        queue_.empty() && waiter.deadline > now_ ? leader_for(caller.checkout) : nullptr;
    if (leader != nullptr) return send_ahead(*leader, waiter.caller);
    queue_.add(waiter, caller.retried);
    backlog_.joined_queue(caller);
}

void Pool::serve_waiters() {
    if (stopping() || unavailable()) {
        const Refusal refusal = stopping() ? Refusal::stopping : Refusal::unavailable;
        serving_last_connections_ = serving_last_connections_ && !unavailable();
        while (!serving_last_connections_ && !queue_.empty()) refuse(queue_.next().ticket, refusal);
        for (const Caller& caller : backlog_.take_all()) refuse(caller.ticket, refusal);
    }
    while (true) {
        while (!queue_.empty() && has_vacancy()) lend(take_next_waiter());
        while (WorkerRecord* leader =
                   queue_.empty() ? nullptr : leader_for(queue_.next().checkout)) {
            send_ahead(*leader, take_next_waiter());
        }
        const auto due = backlog_.take_due();
        if (!due) return;
        admit(*due);
    }
}

void Pool::expire(const Waiter& waiter) {
    // Starts that only wait for a stopping worker's place are as good as under way.
    std::size_t starts = roster_.count(Stage::starting) + (backoff_.active() ? 0 : missing());
    // A worker whose callers have left is kept in place of a start, and comes back no later.
    starts += static_cast<std::size_t>(
        std::ranges::count(roster_.in(Stage::serving), true, &WorkerRecord::deserted));
    const Ticket ticket = waiter.caller.ticket;
    if (waiter.start_deadline > now_ && queue_.among_first(ticket, starts)) {
        queue_.postpone(ticket, waiter.start_deadline);
    } else {
        refuse(ticket, Refusal::timeout);
    }
}

Caller Pool::take_next_waiter() {
    const Caller caller = queue_.take_next();
    backlog_.left_queue(caller);
    return caller;
}

void Pool::refuse(Ticket ticket, Refusal refusal) {
    if (const auto waiter = queue_.remove(ticket)) backlog_.left_queue(*waiter);
    actions_.emplace_back(Refuse{ticket, refusal});
}

std::optional<Refusal> Pool::closed_to(const Caller& caller) const {
    if (stopping() &&
        !(serving_last_connections_ && caller.retried && caller.checkout.use == Use::connection)) {
        return Refusal::stopping;
    }
    return unavailable() ? std::optional(Refusal::unavailable) : std::nullopt;
}

bool Pool::unavailable() const {
    return backoff_.failing() && roster_.count(Stage::idle) + roster_.busy() == 0;
}

// ---- Holding

WorkerRecord& Pool::choose_worker(const Checkout& checkout) {
    WorkerRecord* preferred =
        checkout.preferred == WorkerId{} ? nullptr : roster_.find(checkout.preferred);
    if (preferred != nullptr && (preferred->stage == Stage::idle || preferred->vacancies > 0)) {
        return *preferred;
    }
    auto& idle = roster_.in(Stage::idle);
    if (idle.empty()) return *roster_.least_shared();
    WorkerRecord* home = checkout.key ? homes_.idle_worker_for(*checkout.key, roster_) : nullptr;
    if (home != nullptr) return *home;
    return rules_.strategy == Strategy::fifo ? idle.front() : idle.back();
}

void Pool::lend(Caller caller) {
    const Use use = caller.checkout.use;
    WorkerRecord& worker = choose_worker(caller.checkout);
    const Traits& traits = worker.traits;
    if (use != Use::call) caller.held_until = now_ + rules_.lease_timeout;
    worker.holders.add(caller);
    worker.deserted = false;
    worker.was_leased = worker.was_leased || use == Use::lease;
    actions_.emplace_back(Grant{caller.ticket, worker.id});

    const bool loading = use != Use::lease && worker.uses == 0 && !traits.has_readiness_check;
    roster_.move(worker, loading && !traits.shared() ? Stage::loading : Stage::serving);
    // A server's probe keeps coming due while it is lent: it may die under a wrapper that lives on,
    // and its holders would not report that.
    if (!traits.server) roster_.set_alarm(worker, Alarm::probe, forever);
    roster_.set_alarm_if_sooner(worker, Alarm::lease, caller.held_until);
    if (traits.shared() && worker.uses + worker.holders.size() == traits.max_uses) {
        retire_when_free(worker, Reason::max_uses);
    }
    if (worker.in_turn) {
        // Calls that are sent ahead do all that a batch would.
        worker.leading_since = caller.checkout.is_plain_call() ? std::optional(now_) : std::nullopt;
        return;
    }
    // Calls are not made to wait for a worker that loads, while a warm one may come back.
    if (traits.may_batch(caller.checkout) && !loading && !has_vacancy()) fill_batch(worker);
}

void Pool::end_leases(WorkerRecord& worker) {
    const auto all = worker.holders.all();
    for (const Caller& holder : std::vector(all.begin(), all.end())) {
        if (holder.held_until > now_) {
            roster_.set_alarm_if_sooner(worker, Alarm::lease, holder.held_until);
            continue;
        }
        if (worker.holders.size() == 1) return retire_now(worker, {Reason::lease_timeout});
        remove_holder(worker, holder);
        actions_.emplace_back(Evict{holder.ticket, worker.id});
    }
}

void Pool::fill_batch(WorkerRecord& worker) {
    const Traits& traits = worker.traits;
    const std::size_t most =
        traits.max_uses == 0 ? traits.batch : std::min(traits.batch, traits.max_uses - worker.uses);
    const Checkout first = worker.holders.all().front().checkout;
    if (!traits.mixes_clients && first.client == ClientId{}) return;
    std::size_t bytes = first.bytes;
    while (worker.holders.size() < most && !queue_.empty()) {
        const Checkout& checkout = queue_.next().checkout;
        bytes += checkout.bytes;
        if (!traits.may_batch(checkout) || bytes > largest_batch) return;
        if (!traits.mixes_clients && checkout.client != first.client) return;
        // A batch is sent at one time.
        if (checkout.pauses != first.pauses) return;
        const Caller caller = take_next_waiter();
        worker.holders.add(caller);
        actions_.emplace_back(Grant{caller.ticket, worker.id});
    }
}

// One of several holders loses a shared worker.
void Pool::remove_holder(WorkerRecord& worker, Caller holder) {
    strand(holder, worker);
    worker.holders.remove(holder.ticket);
    ++worker.uses;
    roster_.recount(worker);
}

// A request may meet several dead workers in a row, as when they die together, so it may retry more
// than once. But not if even a worker that was started for it died unread: that would never end.
void Pool::strand(const Caller& caller, const WorkerRecord& worker) {
    const bool untried = !worker.has_replied && worker.started_at >= caller.asked_at;
    stranded_.emplace(caller.ticket, Stranded{caller, !(caller.retried && untried)});
}

}  // namespace procpool::pool
