// Who gets which worker, and when. A checkout goes from the backlog to the queue to a worker, and
// skips those where it need not wait.

#include "pool/pool.hpp"

namespace procpool::pool {

// ---- Events

void Pool::checkout(Time now, Ticket ticket, const Checkout& request) {
    catch_up(now);
    serve_waiters();
    const Caller caller{ticket, request, now};
    if (closed() || !backlog_.defer(caller)) admit(caller);
    settle();
}

void Pool::checkin(Time now, WorkerId id, Ticket ticket) {
    catch_up(now);
    WorkerRecord* worker = roster_.find(id);
    if (const auto use = worker != nullptr ? worker->holders.remove(ticket) : std::nullopt) {
        ++worker->uses;
        // A connection's end is the end of a stdio worker's stdin.
        if (use == Use::connection && !worker->traits.server) {
            dismiss_when_free(*worker, Reason::spent);
        }
        if (worker->holders.empty()) take_back(*worker);
    } else {
        stranded_.erase(ticket);
    }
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
    const Patience::Kind patience = caller.request.patience.kind;
    const bool full = !caller.retried && demand() >= rules_.capacity();
    if (const auto refusal = closed()) return refuse(caller.ticket, *refusal);
    if (roster_.count(Stage::idle) > 0 && queue_.empty()) return lend(caller);
    if (full && patience == Patience::Kind::none) return refuse(caller.ticket, Refusal::full);
    if (full && queue_.size() >= rules_.max_waiting) {
        return refuse(caller.ticket, Refusal::queue_full);
    }

    Waiter waiter{caller, now_ + rules_.wait_timeout, now_ + rules_.start_timeout};
    if (patience == Patience::Kind::named) {
        waiter.start_deadline = caller.named_deadline(caller.retried ? now_ : caller.asked_at);
    }
    if (patience != Patience::Kind::usual) waiter.deadline = waiter.start_deadline;
    queue_.add(waiter);
    backlog_.joined_queue(caller);
}

void Pool::serve_waiters() {
    if (const auto refusal = closed()) {
        while (!queue_.empty()) refuse(queue_.next().ticket, *refusal);
        for (const Caller& caller : backlog_.take_all()) refuse(caller.ticket, *refusal);
    }
    while (true) {
        while (!queue_.empty() && roster_.count(Stage::idle) > 0) lend(take_next_waiter());
        const auto due = backlog_.take_due();
        if (!due) return;
        admit(*due);
    }
}

void Pool::expire(const Waiter& waiter) {
    // Starts that only wait for a stopping worker's place are as good as under way.
    const std::size_t starts = roster_.count(Stage::starting) + (backoff_.active() ? 0 : missing());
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

std::optional<Refusal> Pool::closed() const {
    if (stopping()) return Refusal::stopping;
    if (backoff_.failing() && roster_.count(Stage::idle) + roster_.busy() == 0) {
        return Refusal::unavailable;
    }
    return std::nullopt;
}

// ---- Holding

void Pool::lend(const Caller& caller) {
    const Use use = caller.request.use;
    auto& idle = roster_.in(Stage::idle);
    WorkerRecord* chosen =
        caller.request.key ? homes_.idle_worker_for(*caller.request.key, roster_) : nullptr;
    if (chosen == nullptr)
        chosen = rules_.strategy == Strategy::fifo ? &idle.front() : &idle.back();
    WorkerRecord& worker = *chosen;

    const bool loading =
        use != Use::lease && worker.uses == 0 && !worker.traits.has_readiness_check;
    roster_.move(worker, loading ? Stage::loading : Stage::serving);
    roster_.set_alarm(worker, Alarm::probe, forever);
    if (use != Use::call) roster_.set_alarm(worker, Alarm::lease, now_ + rules_.lease_timeout);
    if (use == Use::lease) worker.was_leased = true;
    worker.holders.add(caller);
    actions_.emplace_back(Grant{caller.ticket, worker.id});
    // Calls are not made to wait for a worker that loads, while a warm one may come back.
    if (use == Use::call && !loading && idle.empty()) fill_batch(worker);
}

void Pool::fill_batch(WorkerRecord& worker) {
    const Traits& traits = worker.traits;
    const std::size_t most =
        traits.max_uses == 0 ? traits.batch : std::min(traits.batch, traits.max_uses - worker.uses);
    std::size_t bytes = worker.holders.all().front().request.bytes;
    while (worker.holders.size() < most && !queue_.empty()) {
        const Checkout& request = queue_.next().request;
        bytes += request.bytes;
        if (request.use != Use::call || bytes > largest_batch) return;
        const Caller caller = take_next_waiter();
        worker.holders.add(caller);
        actions_.emplace_back(Grant{caller.ticket, worker.id});
    }
}

// Workers that die together, or wear out together, may be met one after another. But if even new
// ones die before they read, moving on would never end.
void Pool::strand_holders(WorkerRecord& worker) {
    for (const Caller& caller : worker.holders.all()) {
        const bool untried = !worker.has_replied && worker.started_at >= caller.asked_at;
        stranded_.emplace(caller.ticket, Stranded{caller, !(caller.retried && untried)});
    }
    worker.holders = {};
}

}  // namespace procpool::pool
