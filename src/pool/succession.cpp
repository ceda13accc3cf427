// Replaces workers one by one, for a reload or for their age: a successor starts, is admitted once
// it has shown that it works, and only then does a predecessor retire.

#include <algorithm>
#include <utility>

#include "base/invariant.hpp"
#include "pool/pool.hpp"

namespace procpool::pool {

void Pool::reload(Time now, const Rules& rules) {
    invariant(!reload_, "one reload runs at a time");
    catch_up(now);
    reload_ = Reload{rules, forever};
    if (stopping()) end_reload(Reloaded::Verdict::stopped);
    settle();
}

void Pool::advance_succession() {
    if (roster_.count(Stage::successor) > 0) return;
    if (owes_retirement_) owes_retirement_ = !retire_predecessor();
    if (reload_ && !proposing() && outdated_.empty()) end_reload(Reloaded::Verdict::done);
    if (!wants_successor()) return;

    if (owes_retirement_ && !proposing()) {
        if (reload_) reload_->deadline = std::min(reload_->deadline, now_ + moment);
    } else if (roster_.total() > rules_.capacity()) {
        make_room();
    } else if (reload_ || backoff_.next_start() <= now_) {
        if (reload_) reload_->deadline = forever;
        start(Stage::successor, proposing() ? *reload_->proposal : rules_);
    }
}

bool Pool::wants_successor() const { return reload_ || !outdated_.empty() || !aged_.empty(); }

// Takes the first one that is idle, so that no caller waits for a particular worker to come back.
// True once there is nothing more to wait for.
bool Pool::retire_predecessor() {
    const bool reloading = !outdated_.empty();
    for (const WorkerId id : reloading ? outdated_ : aged_) {
        if (Worker& worker = *roster_.find(id); worker.stage == Stage::idle) {
            dismiss(worker, {reloading ? Reason::reload : Reason::max_age});
            return true;
        }
    }
    return outdated_.empty() && aged_.empty();
}

// The one place above capacity is taken: by a worker that is stopping, or by one that is held.
void Pool::make_room() {
    if (roster_.count(Stage::stopping) > 0) {
        if (reload_) reload_->deadline = forever;
        return;
    }
    if (proposing() && roster_.count(Stage::idle) > 0) {
        dismiss(least_valuable_idle(), {Reason::reload});
    } else if (proposing() || !retire_predecessor()) {
        if (!reload_) return;
        const Duration patience = proposing() ? rules_.start_timeout : moment;
        reload_->deadline = std::min(reload_->deadline, now_ + patience);
    }
}

void Pool::admit(Worker& successor) {
    if (successor.candidate) {
        reload_->former_rules = rules_;
        for (const WorkerId id : roster_.ids()) {
            if (id != successor.id && !outdated_.contains(id)) reload_->former_workers.insert(id);
        }
        outdate_all_but({successor.id});
        rest(successor);
        set_rules(*std::exchange(reload_->proposal, std::nullopt));
        backoff_.reset();
        starts_ = 1;
        actions_.emplace_back(Adopt{});
    } else {
        backoff_.came_up();
        rest(successor);
    }
    owes_retirement_ = true;
}

// The new workers that had come are replaced in turn, so that the pool ends up as it was.
void Pool::fail_reload() {
    if (!proposing()) {
        outdate_all_but(reload_->former_workers);
        set_rules(reload_->former_rules);
        actions_.emplace_back(Revert{});
    }
    end_reload(Reloaded::Verdict::start_failed);
}

void Pool::outdate_all_but(const std::set<WorkerId>& spared) {
    outdated_.clear();
    for (const WorkerId id : roster_.ids()) {
        if (!spared.contains(id) && roster_.at(id).stage < Stage::leaving) outdated_.insert(id);
    }
}

void Pool::give_up_waiting() {
    if (proposing()) return end_reload(Reloaded::Verdict::no_room);
    // None has come back, so all that are left are held. They must never be lent again.
    for (const WorkerId id : std::exchange(outdated_, {})) {
        Worker& worker = *roster_.find(id);
        aged_.erase(id);
        if (worker.busy()) {
            roster_.move(worker, Stage::leaving);
        } else {
            dismiss(worker, {Reason::reload});
        }
    }
    owes_retirement_ = false;
    end_reload(Reloaded::Verdict::done);
}

void Pool::end_reload(Reloaded::Verdict verdict) {
    reload_.reset();
    actions_.emplace_back(Reloaded{verdict});
}

}  // namespace procpool::pool
