#include "world.hpp"

#include <algorithm>
#include <random>
#include <stdexcept>
#include <utility>

#include "describe.hpp"

namespace procpool::pool {
namespace {

void require(bool holds, const char* rule) {
    if (!holds) throw std::logic_error(rule);
}

// Pick 0 is the plainest pool, so that failures shrink towards it.
Rules random_rules(unsigned pick) {
    Rules rules{.size = 1, .max_waiting = 4, .wait_timeout = 5s, .start_timeout = 30s};
    if (pick == 0) return rules;
    std::mt19937 random(pick);
    const auto sometimes = [&](auto value, auto otherwise) {
        return random() % 3 == 0 ? value : otherwise;
    };
    rules.size = random() % 4;
    rules.max_overflow = random() % 3 + (rules.size == 0 ? 1 : 0);
    rules.max_waiting = random() % 6;
    rules.spares = sometimes(random() % (rules.capacity() + 1), 0UL);
    rules.strategy = sometimes(Strategy::lifo, Strategy::fifo);
    rules.lease_timeout = sometimes(Duration(8s), forever);
    rules.overflow_linger = sometimes(3s, 0s);
    rules.traits = {.announces = random() % 2 == 0,
                    .resets = sometimes(true, false),
                    .probe_every = sometimes(Duration(2s), forever),
                    .max_age = sometimes(Duration(20s), forever),
                    .max_uses = sometimes(random() % 5, 0UL)};
    return rules;
}

}  // namespace

World::World(unsigned rules_pick)
    : rules_(random_rules(rules_pick)), pool_(now_, rules_, rules_pick) {
    observe();
}

// ---- What happens to the pool

void World::take(const Step& step) {
    using enum State;
    using Kind = Step::Kind;
    const unsigned pick = step.pick;
    story_ += fmt::format("\nat {} ms, step {}/{}:", now_ / 1ms, static_cast<int>(step.kind), pick);
    switch (step.kind) {
        case Kind::checkout: checkout(pick); break;
        case Kind::checkin: give_back(choose({lent, tending}, pick)); break;
        case Kind::ready: become_ready(choose({starting}, pick)); break;
        case Kind::exit: end(choose({stopping}, pick), {Reason::stop}); break;
        case Kind::crash:
            end(choose({starting, ready, lent, tending}, pick / 2),
                {Reason::crashed, pick % 2 == 0});
            break;
        case Kind::retire:
            pool_.retire(now_, choose({ready, lent, tending, stopping}, pick), {Reason::bad_reply});
            break;
        case Kind::pass_time:
            // Half of the time, the next event comes before the timer has had its turn.
            if (pick % 2 == 0) pass(Duration(1ms) * (1U << pick / 2 % 15));
            if (pick % 2 == 1) now_ += Duration(1ms) * (1U << pick / 2 % 13);
            return;
        case Kind::cancel:
            if (!callers_.empty()) {
                const auto caller = std::next(callers_.begin(), pick % callers_.size());
                pool_.cancel(now_, caller->ticket);
                callers_.erase(caller);
            }
            break;
        case Kind::resize:
            other_rules_.size = rules_.size = pick % 5;
            other_rules_.max_overflow = rules_.max_overflow =
                pick / 5 % 3 + (rules_.size == 0 ? 1 : 0);
            pool_.resize(now_, rules_.size, rules_.max_overflow);
            break;
        case Kind::reload: reload(pick); break;
        case Kind::stop:
            stopped_ = true;
            pool_.stop(now_, now_ + 10s);
            break;
    }
    observe();
}

void World::checkout(unsigned pick) {
    const Checkout request{
        .use = static_cast<Use>(pick % 3),
        .patience = {static_cast<Patience::Kind>(pick / 3 % 3),
                     pick / 9 % 4 == 3 ? forever : Duration(1s) * (1 + pick / 9 % 4)},
        .again = pick / 36 % 8 == 7};
    const bool named = request.patience.kind == Patience::Kind::named;
    const Caller caller{Ticket{++last_ticket_},
                        now_ + (named ? request.patience.limit : rules_.start_timeout)};
    pool_.advance(now_);
    observe();
    callers_.insert(request.again ? callers_.begin() : callers_.end(), caller);
    pool_.checkout(now_, caller.ticket, request);
}

void World::give_back(WorkerId id) {
    if (id == WorkerId{}) return;
    Process& worker = workers_.at(id);
    const bool was_lent = std::exchange(worker.state, State::ready) == State::lent;
    worker.uses += was_lent ? 1 : 0;
    was_lent ? pool_.checkin(now_, id) : pool_.tended(now_, id);
}

void World::become_ready(WorkerId id) {
    if (id == WorkerId{}) return;
    workers_.at(id).state = State::ready;
    pool_.ready(now_, id);
}

void World::end(WorkerId id, Ending ending) {
    if (id == WorkerId{}) return;
    if (workers_.at(id).state == State::stopping) workers_.erase(id);
    exiting_ = id;
    pool_.exited(now_, id, ending);
}

void World::pass(Duration delay) {
    const Time end = now_ + delay;
    for (Time due = pool_.next_deadline(); due <= end; due = pool_.next_deadline()) {
        pool_.advance(now_ = std::max(now_, due));
        observe();
        require(pool_.next_deadline() > now_, "a wake-up deals with all that is due");
    }
    now_ = end;
}

void World::reload(unsigned pick) {
    if (std::exchange(reloading_, true)) return;
    other_rules_ = random_rules(pick);
    pool_.reload(now_, other_rules_);
}

WorkerId World::choose(std::initializer_list<State> states, unsigned pick) const {
    std::vector<WorkerId> fitting;
    for (const auto& [id, worker] : workers_) {
        if (std::ranges::count(states, worker.state) > 0) fitting.push_back(id);
    }
    return fitting.empty() ? WorkerId{} : fitting[pick % fitting.size()];
}

std::size_t World::count(State state) const {
    return std::ranges::count_if(workers_,
                                 [&](const auto& each) { return each.second.state == state; });
}

bool World::has_outdated() const {
    return std::ranges::any_of(
        workers_, [&](const auto& each) { return each.second.generation != generation_; });
}

void World::wind_down() {
    const auto behave = [this] {
        for (int steps = 0; count(State::ready) < workers_.size(); ++steps) {
            require(steps < 1000, "the pool does not churn while no time passes");
            for (const auto kind : {Step::Kind::ready, Step::Kind::checkin, Step::Kind::exit}) {
                take({kind, 0});
            }
        }
    };
    int rounds_at_size = 0;
    for (int round = 0; rounds_at_size < 3; ++round) {
        require(round < 400, "every caller is answered, and the pool settles at its size");
        behave();
        pass(250ms);
        behave();
        const Census census = pool_.census();
        const std::size_t wanted =
            stopped_ ? 0 : std::clamp(rules_.spares, rules_.size, rules_.capacity());
        const bool settled = callers_.empty() && !reloading_ && !has_outdated() &&
                             census.idle == wanted && workers_.size() == wanted &&
                             (stopped_ || pool_.established());
        rounds_at_size = settled ? rounds_at_size + 1 : 0;
    }
}

// ---- What the pool does

void World::observe() {
    std::vector<Action> actions;
    pool_.take_actions(actions);
    for (const Action& action : actions) {
        story_ += " " + describe(action) + ";";
        std::visit([this](const auto& each) { see(each); }, action);
    }
    require(!workers_.contains(std::exchange(exiting_, {})), "a worker that exits is retired");
    check();
}

void World::see(const Start& start) {
    require(!stopped_, "a stopped pool starts nothing");
    require(!start.candidate || reloading_, "only a reload has a candidate");
    const bool replacing =
        reloading_ || has_outdated() || std::ranges::any_of(workers_, [](const auto& each) {
            return each.second.traits.max_age < forever;
        });
    require(workers_.size() < rules_.capacity() + (replacing ? 1 : 0), "capacity is not exceeded");
    require(
        std::ranges::none_of(workers_, [&](auto& each) { return each.second.slot == start.slot; }),
        "no two workers share a slot");
    const Process worker{.slot = start.slot,
                         .generation = start.candidate ? newest_generation_ + 1 : generation_,
                         .traits = (start.candidate ? other_rules_ : rules_).traits};
    require(workers_.emplace(start.worker, worker).second, "a worker's id is new");
}

void World::see(const Grant& grant) {
    Process& worker = workers_.at(grant.worker);
    require(worker.state == State::ready, "only a ready worker with no holder is lent");
    require(worker.generation >= oldest_lendable_, "after a reload, no old worker is lent");
    require(worker.generation <= newest_generation_,
            "a candidate is not lent before it is adopted");
    require(worker.traits.max_uses == 0 || worker.uses < worker.traits.max_uses, "max_uses holds");
    require(!callers_.empty() && callers_.front().ticket == grant.ticket,
            "a worker goes to the oldest waiter, once");
    require(now_ < callers_.front().deadline, "an expired waiter gets no worker");
    callers_.pop_front();
    worker.state = State::lent;
}

void World::see(const Refuse& refuse) {
    const auto removed =
        callers_.remove_if([&](auto& each) { return each.ticket == refuse.ticket; });
    require(removed == 1, "a checkout gets exactly one answer");
    require((refuse.refusal == Refusal::stopping) <= stopped_, "only a stopped pool says so");
}

void World::see(const Tend& tend) {
    Process& worker = workers_.at(tend.worker);
    require(worker.state == State::ready, "only a ready worker with no holder is tended");
    worker.state = State::tending;
}

void World::see(const Retire& retire) {
    Process& worker = workers_.at(retire.worker);
    require(worker.state != State::stopping, "a worker is retired once");
    require(worker.state != State::lent || retire.reason >= Reason::stop,
            "none is recycled mid-use");
    worker.state = State::stopping;
    if (retire.worker == exiting_) workers_.erase(exiting_);
}

void World::see(const Adopt& /*adopt*/) {
    std::swap(rules_, other_rules_);
    former_generation_ = std::exchange(generation_, ++newest_generation_);
}

void World::see(const Revert& /*revert*/) {
    std::swap(rules_, other_rules_);
    generation_ = former_generation_;
}

void World::see(const Reloaded& reloaded) {
    require(std::exchange(reloading_, false), "a reload ends once");
    if (reloaded.verdict == Reloaded::Verdict::done) oldest_lendable_ = generation_;
}

void World::check() const {
    const Census census = pool_.census();
    require(census.waiting == callers_.size(), "each checkout waits until it is answered");
    require(census.waiting == 0 || census.idle == 0, "no waiter waits beside an idle worker");
    require(census.busy == count(State::lent) + count(State::tending) &&
                census.stopping == count(State::stopping) &&
                census.starting + census.idle == count(State::starting) + count(State::ready),
            "no worker is lost or invented");
}

}  // namespace procpool::pool
