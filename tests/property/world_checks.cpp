// The rules that the pool's actions must keep. world.cpp makes the events that lead to them.
#include <algorithm>
#include <utility>

#include "describe.hpp"
#include "world.hpp"

namespace procpool::pool {

void World::observe() {
    std::vector<Action> actions;
    pool_.take_actions(actions);
    ++observations_;
    excuse_pipelines();
    for (const Action& action : actions) {
        story_ += " " + describe(action) + ";";
        std::visit([this](const auto& each) { see(each); }, action);
    }
    require(!workers_.contains(std::exchange(exiting_, {})), "a worker that exits is retired");
    excuse_pipelines();
    check();
}

void World::excuse_pipelines() {
    if (count(State::lent) + count(State::tending) < rules_.capacity()) return;
    for (auto& [id, worker] : workers_) {
        std::set<ClientId> clients;
        for (const Caller& holder : worker.holders) clients.insert(holder.checkout.client);
        if (clients.size() == 1 && !clients.contains(ClientId{}) &&
            now_ < worker.lead_began + Pool::slow_own_lead) {
            worker.excused_at = now_;
        }
    }
}

void World::see(const Start& start) {
    require(!stopped_ || !callers_.empty(),
            "a stopped pool starts workers only for its last connections");
    const bool candidate = start.generation != generation_;
    require(!candidate || (reloading_ && start.generation == proposed_),
            "a worker starts under the pool's settings, or those that a reload proposes");
    const Rules& rules = candidate ? other_rules_ : rules_;
    require(rules.traits.indexed ? start.index && *start.index < rules.capacity() : !start.index,
            "an index is below capacity");
    const bool replacing = reloading_ || replaced_ || has_outdated() ||
                           std::ranges::any_of(workers_, [](const auto& each) {
                               return each.second.traits.max_age < forever;
                           });
    require(workers_.size() < rules_.capacity() + (replacing ? 1 : 0) + shared_in_use(),
            "capacity is not exceeded");
    require(
        std::ranges::none_of(workers_, [&](auto& each) { return each.second.slot == start.slot; }),
        "no two workers share a slot");
    const Process worker{.slot = start.slot,
                         .index = start.index,
                         .generation = start.generation,
                         .traits = rules.traits};
    require(workers_.emplace(start.worker, worker).second, "a worker's id is new");
}

void World::see(const Grant& grant) {
    Process& worker = workers_.at(grant.worker);
    const bool goes_ahead = worker.in_turn && worker.state == State::lent;
    const Caller caller = callers_.serve(grant.ticket, now_, goes_ahead);
    require(!stopped_ || caller.checkout.use == Use::connection, "a stop serves only connections");
    if (goes_ahead) {
        for (const Checkout& each : {caller.checkout, worker.holders[0].checkout}) {
            require(each.use == Use::call && !each.pauses, "only plain calls go ahead, or lead");
        }
        require(count(State::lent) + count(State::tending) >= rules_.capacity(),
                "no call goes ahead while another worker could start");
        require(now_ < worker.lead_began + Pool::slow_lead, "no call is sent behind a slow one");
        require(worker.holders.size() <= Pool::most_ahead, "only so many calls go ahead");
    } else if (worker.state == State::lent && worker.traits.shared()) {
        require(worker.holders.size() < worker.traits.concurrency,
                "a worker has only so many places");
    } else if (worker.state == State::lent) {
        require(worker.lent_in_step == observations_, "a batch is made at once");
        for (const Checkout& each : {caller.checkout, worker.holders[0].checkout}) {
            require(each.use == Use::call, "only calls share a worker");
            require(!worker.traits.replies_by_position || !(each.timed || each.may_split),
                    "no call can lose the replies of others for them");
            require(worker.traits.mixes_clients ||
                        (each.client == caller.checkout.client && each.client != ClientId{}),
                    "a batch of a loop that is not trusted has one client");
        }
        require(caller.checkout.pauses == worker.holders[0].checkout.pauses,
                "the calls of a batch are sent together");
        require(worker.holders.size() < worker.traits.batch, "a batch has a limit");
    } else {
        require(worker.state == State::ready, "only a ready worker with no holder is lent");
    }
    require(worker.generation >= oldest_lendable_, "after a reload, no old worker is lent");
    require(adopted_.contains(worker.generation), "a candidate is not lent before it is adopted");
    require(!worker.spent, "a worker that serves once is not lent again");
    require(
        worker.traits.max_uses == 0 || worker.uses + worker.holders.size() < worker.traits.max_uses,
        "max_uses holds");
    if (!goes_ahead) worker.lead_began = now_;
    worker.holders.push_back(caller);
    worker.lent_in_step = observations_;
    worker.state = State::lent;
}

void World::see(const Refuse& refuse) {
    const Caller caller = callers_.remove(refuse.ticket);
    require((refuse.refusal == Refusal::stopping) <= stopped_, "only a stopped pool says so");
    require((refuse.refusal == Refusal::unread) <= caller.retried, "only a retry is given up");
    require(!caller.checkout.accepted ||
                (refuse.refusal != Refusal::full && refuse.refusal != Refusal::queue_full),
            "there is room for a call that was accepted");
}

void World::see(const Recall& recall) {
    require(workers_.at(recall.worker).in_turn, "only calls that were sent ahead are recalled");
    workers_.at(recall.worker).recalled_at = now_;
}

void World::see(const Evict& evict) {
    Process& worker = workers_.at(evict.worker);
    require(worker.traits.shared(), "only a shared worker is taken from one of its holders");
    const auto holder = std::ranges::find(worker.holders, evict.ticket, &Caller::ticket);
    if (holder == worker.holders.end()) return;  // It crossed with the checkin.
    stranded_.push_back(*holder);
    worker.holders.erase(holder);
    ++worker.uses;
    if (worker.holders.empty()) worker.state = State::ready;  // The other has just checked in.
}

void World::see(const Tend& tend) {
    Process& worker = workers_.at(tend.worker);
    if (worker.traits.shared()) {
        return require(!std::exchange(worker.probed, true), "a worker has one probe at a time");
    }
    require(worker.state == State::ready, "only a ready worker with no holder is tended");
    worker.state = State::tending;
}

void World::see(const Retire& retire) {
    Process& worker = workers_.at(retire.worker);
    require(worker.state != State::stopping, "a worker is retired once");
    const bool forced = retire.reason == Reason::stop || retire.reason == Reason::lease_timeout ||
                        retire.reason == Reason::crashed || retire.reason == Reason::bad_reply ||
                        retire.reason == Reason::drain_timeout ||
                        retire.reason == Reason::holder_died ||
                        retire.reason == Reason::holder_failed;
    const bool for_a_holder = retire.reason == Reason::holder_died ||
                              retire.reason == Reason::holder_failed ||
                              retire.reason == Reason::lease_timeout;
    require(!for_a_holder || !worker.traits.shared() || worker.holders.size() <= 1,
            "no holder ends a worker that others are using");
    worker.probed = false;
    require(worker.state != State::lent || forced, "none is recycled mid-use");
    require(retire.reason != Reason::max_memory || worker.uses > 0,
            "one that has not been used is never too large");
    for (const Caller& holder : std::exchange(worker.holders, {})) stranded_.push_back(holder);
    worker.state = State::stopping;
    if (retire.worker == exiting_) workers_.erase(exiting_);
}

void World::see(const Adopt& adopt) {
    require(reloading_ && adopt.generation != generation_, "only a reload changes the settings");
    std::swap(rules_, other_rules_);
    std::swap(configured_, other_configured_);
    adopted_.insert(generation_ = adopt.generation);
}

void World::see(const Reloaded& reloaded) {
    require(std::exchange(reloading_, false), "a reload ends once");
    if (reloaded.verdict == Reloaded::Verdict::done) oldest_lendable_ = generation_;
}

void World::see(const Replaced& replaced) {
    require(!awaiting_replacement_.extract(replaced.worker).empty(), "a replacement ends once");
    const auto worker = workers_.find(replaced.worker);
    if (replaced.done && worker != workers_.end()) worker->second.spent = true;
}

void World::check() const {
    require(pool_.rules().size == rules_.size && pool_.rules().max_overflow == rules_.max_overflow,
            "a resize stands until the settings name another size");
    Counts counts = pool_.counts();
    require(counts.waiting >= ahead(), "a call that was sent ahead counts as a waiter");
    counts.waiting -= ahead();
    for (const auto& [id, worker] : workers_) {
        const Time due =
            std::max({worker.lead_began, worker.recalled_at, worker.excused_at}) + Pool::slow_lead;
        require(!worker.in_turn || worker.holders.size() < 2 || pool_.next_deadline() <= due,
                "the calls behind a slow one are recalled in time");
    }
    callers_.check_queue(counts.waiting, rules_);
    require(counts.waiting == 0 || counts.idle == 0, "no waiter waits beside an idle worker");
    require(counts.busy + draining() == count(State::lent) + count(State::tending) &&
                counts.stopping == count(State::stopping) + draining() &&
                counts.starting + counts.idle == count(State::starting) + count(State::ready),
            "no worker is lost or invented");
    for (const WorkerRecord& worker : pool_.roster().in(Stage::serving)) {
        const Process& known = workers_.at(worker.id);
        require(counts.waiting == 0 || !known.traits.shared() ||
                    known.holders.size() == known.traits.concurrency,
                "no waiter waits beside a free place");
    }
    require(draining() <= Pool::most_draining * rules_.capacity() || stopped_,
            "only so many drain");
    const auto& idle = pool_.roster().in(Stage::idle);
    std::set<std::size_t> indexes;
    for (const WorkerRecord& worker : idle) {
        require(!worker.index || indexes.insert(*worker.index).second,
                "no two workers that may be lent share an index");
    }
}

void World::check_indexes() const {
    for (const auto& [id, worker] : workers_) {
        require(worker.index.value_or(0) < rules_.capacity(), "an index stays below capacity");
    }
}

std::size_t World::shared_in_use() const {
    return std::ranges::count_if(workers_, [](const auto& each) {
        return each.second.traits.shared() && each.second.state == State::lent;
    });
}

}  // namespace procpool::pool
