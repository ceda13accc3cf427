// Replaces workers one by one, for a reload or for their age: a successor starts, is promoted once
// it has shown that it works, and only then does a predecessor retire.

#include <algorithm>
#include <utility>

#include "base/invariant.hpp"
#include "pool/pool.hpp"

namespace procpool::pool {

Generation Pool::reload(Time now, Rules rules) {
    invariant(!reload_, "one reload runs at a time");
    catch_up(now);
    const Generation generation{++reloads_};
    const Sizes sizes(rules.size, rules.max_overflow);
    if (sizes == configured_sizes_) {
        rules.size = rules_.size;
        rules.max_overflow = rules_.max_overflow;
    }
    reload_ = Reload{generation, rules, generation_, sizes};
    if (stopping()) end_reload(Reloaded::Verdict::stopped);
    settle();
    return generation;
}

void Pool::replace(Time now, WorkerId id, bool at_once) {
    catch_up(now);
    requested_.emplace_back(id, 0);
    if (WorkerRecord* worker = roster_.find(id)) {
        at_once ? retire_now(*worker, {Reason::requested})
                : plan_replacement(*worker, Reason::requested);
    }
    settle();
}

void Pool::plan_replacement(WorkerRecord& worker, Reason reason) {
    if (worker.stage == Stage::starting) return retire_now(worker, {reason});
    if (!worker.staying()) return;
    to_replace_.insert(worker.id);
    worker.leaves_for = reason;
}

// One failed start may be chance. After the second, the operator is kept waiting no longer.
void Pool::report_replacements() {
    std::erase_if(requested_, [this](const auto& request) {
        const auto [id, failed_starts] = request;
        const bool done = !roster_.stays(id);
        if (!done && failed_starts < 2) return false;
        actions_.emplace_back(Replaced{id, done});
        return true;
    });
}

void Pool::advance_succession() {
    if (roster_.count(Stage::successor) > 0) return;
    if (owes_retirement_) owes_retirement_ = !retire_predecessor();
    if (reload_ && !proposing() && outdated_.empty()) end_reload(Reloaded::Verdict::done);
    if (!wants_successor()) return;

    if (owes_retirement_ && !proposing()) {
        if (reload_) reload_->deadline = std::min(reload_->deadline, now_ + short_wait);
    } else if (roster_.in_place() > rules_.capacity()) {
        make_room();
        // A worker that drains gives up its place at once, and no event would follow to use it.
        if (roster_.in_place() <= rules_.capacity()) advance_succession();
    } else if (reload_ || backoff_.next_start() <= now_) {
        start_successor();
    }
}

bool Pool::wants_successor() const { return reload_ || !outdated_.empty() || !to_replace_.empty(); }

void Pool::start_successor() {
    const Rules& rules = proposing() ? reload_->other_rules : rules_;
    const auto index = rules.traits.indexed ? index_for_successor(rules.capacity()) : std::nullopt;
    if (rules.traits.indexed && !index) {
        // Every index has its new worker already.
        owes_retirement_ = true;
        return advance_succession();
    }
    if (reload_) reload_->deadline = forever;
    start(Stage::successor, index);
}

// The index of a worker that is to be replaced, preferably an idle one; or else a free index.
std::optional<std::size_t> Pool::index_for_successor(std::size_t capacity) {
    std::optional<std::size_t> index;
    for (const WorkerId id : roster_.ids()) {
        const WorkerRecord& worker = roster_.at(id);
        const bool due = proposing() || (outdated_.empty() ? to_replace_ : outdated_).contains(id);
        if (!due || !worker.staying() || worker.index.value_or(capacity) >= capacity) continue;
        if (worker.stage == Stage::idle) return worker.index;
        if (!index) index = worker.index;
    }
    return index ? index : roster_.take_index(capacity);
}

// Retires whichever is idle first, so that no caller waits for a particular worker to come back.
// True once there is nothing more to wait for.
bool Pool::retire_predecessor() {
    const bool reloading = !outdated_.empty();
    for (const WorkerId id : reloading ? outdated_ : to_replace_) {
        WorkerRecord& worker = *roster_.find(id);
        const Reason reason = reloading ? Reason::reload : worker.leaves_for;
        // A shared one may never be idle, and one that the operator named may be stuck.
        if (worker.stage == Stage::idle ||
            (worker.busy() && (worker.traits.shared() || reason == Reason::requested))) {
            retire_when_free(worker, reason);
            return true;
        }
    }
    return outdated_.empty() && to_replace_.empty();
}

// A successor with an index can replace only the worker that has the same. False if none has.
bool Pool::retire_same_index(const WorkerRecord& successor) {
    if (!successor.index) return false;
    for (const WorkerId id : roster_.ids()) {
        WorkerRecord& worker = *roster_.find(id);
        if (id == successor.id || worker.index != successor.index || !worker.staying()) continue;
        if (worker.busy() && !worker.traits.shared()) room_expected_by_ = now_ + short_wait;
        retire_when_free(worker, to_replace_.contains(id) ? worker.leaves_for : Reason::reload);
        return true;
    }
    return false;
}

void Pool::retire_high_indexes() {
    if (!rules_.traits.indexed) return;
    for (const WorkerId id : roster_.ids()) {
        WorkerRecord& worker = *roster_.find(id);
        if (worker.stage == Stage::successor || worker.index.value_or(0) < rules_.capacity()) {
            continue;
        }
        retire_when_free(worker, outdated_.contains(id) ? Reason::reload : Reason::overflow);
    }
}

// The one place above capacity is taken: by a worker that is stopping, or by one that is held.
void Pool::make_room() {
    if (roster_.count(Stage::stopping) > 0 || now_ < room_expected_by_) {
        if (reload_) reload_->deadline = forever;
        return;
    }
    if (proposing() && roster_.count(Stage::idle) > 0) {
        retire_now(least_valuable_idle(), {Reason::reload});
    } else if (WorkerRecord* shared = proposing() ? roster_.least_shared() : nullptr) {
        retire_when_free(*shared, Reason::reload);
    } else if (proposing() || !retire_predecessor()) {
        if (!reload_) return;
        const Duration patience = proposing() ? rules_.start_timeout : short_wait;
        reload_->deadline = std::min(reload_->deadline, now_ + patience);
    }
}

void Pool::promote(WorkerRecord& successor) {
    make_idle(successor);
    if (is_candidate(successor)) {
        adopt(successor.generation);
        backoff_.reset();
        starts_ = 1;
    } else {
        backoff_.came_up();
    }
    owes_retirement_ = !retire_same_index(successor);
    retire_high_indexes();
}

// Changes to the other rules of the reload, whether those are the new or the old.
void Pool::adopt(Generation generation) {
    actions_.emplace_back(Adopt{generation_ = generation});
    outdated_.clear();
    for (const WorkerId id : roster_.ids()) {
        const WorkerRecord& worker = roster_.at(id);
        if (worker.generation != generation && worker.staying()) outdated_.insert(id);
    }
    std::swap(configured_sizes_, reload_->other_sizes);
    set_rules(std::exchange(reload_->other_rules, rules_));
}

// The new workers that had come are replaced in turn, so that the pool ends up as it was.
void Pool::fail_reload() {
    if (!proposing()) adopt(reload_->former_generation);
    end_reload(Reloaded::Verdict::start_failed);
}

void Pool::on_reload_deadline() {
    if (proposing()) return end_reload(Reloaded::Verdict::no_room);
    // None has come back, so all that are left are held. They must never be lent again.
    for (const WorkerId id : std::exchange(outdated_, {})) {
        retire_when_free(*roster_.find(id), Reason::reload);
    }
    owes_retirement_ = false;
    end_reload(Reloaded::Verdict::done);
}

void Pool::end_reload(Reloaded::Verdict verdict) {
    reload_.reset();
    actions_.emplace_back(Reloaded{verdict});
}

}  // namespace procpool::pool
