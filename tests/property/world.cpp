// The random events that happen to a pool. world_checks.cpp judges what the pool does about them.
#include <fmt/format.h>

#include "world.hpp"

#include <algorithm>
#include <random>
#include <utility>

namespace procpool::pool {
namespace {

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
    rules.max_waiting = sometimes(100UL, random() % 6);
    rules.spares = sometimes(random() % (rules.capacity() + 1), 0UL);
    rules.strategy = sometimes(Strategy::lifo, Strategy::fifo);
    rules.lease_timeout = sometimes(Duration(8s), forever);
    rules.overflow_linger = sometimes(3s, 0s);
    rules.traits = {.has_readiness_check = random() % 2 == 0,
                    .resets = sometimes(true, false),
                    .one_shot = random() % 8 == 0,
                    .server = random() % 2 == 0,
                    .indexed = sometimes(true, false),
                    .replies_by_position = random() % 2 == 0,
                    .mixes_clients = random() % 3 != 0,
                    .probe_every = sometimes(Duration(2s), forever),
                    .max_age = sometimes(Duration(20s), forever),
                    .max_uses = sometimes(random() % 5, 0UL),
                    .max_memory = 10,
                    .batch = sometimes(2 + random() % 3, 1UL)};
    if (rules.traits.one_shot) rules.traits.batch = 1;
    if (!rules.traits.one_shot && random() % 3 == 0) {
        rules.traits.concurrency = 2 + random() % 3;
        rules.traits.batch = 1;
        rules.traits.resets = false;
    }
    return rules;
}

}  // namespace

World::World(unsigned rules_pick)
    : rules_(random_rules(rules_pick)), pool_(now_, rules_, rules_pick) {
    observe();
}

void World::take(const Step& step) {
    using enum State;
    using Kind = Step::Kind;
    const unsigned pick = step.pick;
    story_ += fmt::format("\nat {} ms, step {}/{}:", now_ / 1ms, static_cast<int>(step.kind), pick);
    switch (step.kind) {
        case Kind::checkout: checkout(pick); break;
        case Kind::pipeline:
            // Enough of each priority for the lower ones to need their turn.
            for (unsigned i = 0; i < 24; ++i) {
                checkout(pick / 3 * 3 + i % 3 * Callers::next_priority);
            }
            break;
        case Kind::pause: pause(ClientId{1 + pick % 2}); break;
        case Kind::urge:
            if (const Caller* caller = callers_.choose(pick)) {
                callers_.urge(caller->ticket);
                pool_.urge(now_, caller->ticket, caller->checkout.client);
            }
            break;
        case Kind::retry: retry(pick); break;
        case Kind::hand_back: hand_back(choose({lent}, pick / 2), pick % 2); break;
        case Kind::hurry: hurry(pick); break;
        case Kind::reply: reply(choose({lent}, pick)); break;
        case Kind::outgrow:
            pool_.weighed(now_, choose({ready, lent, tending}, pick), pick % 30);
            break;
        case Kind::doubt: doubt(choose({lent}, pick)); break;
        case Kind::desert: pool_.deserted(now_, choose({lent}, pick)); break;
        case Kind::give_up:
            give_up(choose({lent}, pick / 2),
                    pick % 2 == 0 ? Reason::holder_died : Reason::holder_failed);
            break;
        case Kind::replace:
            replaced_ = true;
            pool_.replace(
                now_, *awaiting_replacement_.insert(choose({starting, ready, lent, tending}, pick)),
                false);
            break;
        case Kind::checkin:
            for (auto& [id, worker] : workers_) {
                if (std::exchange(worker.probed, false)) pool_.tended(now_, id);
            }
            observe();
            give_back(choose({lent, tending}, pick));
            break;
        case Kind::ready: become_ready(choose({starting}, pick), pick % 4 != 0); break;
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
        case Kind::cancel: cancel(pick); break;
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
    pool_.advance(now_);
    observe();
    const Caller caller{Ticket{++last_ticket_}, callers_.random_checkout(pick), now_};
    callers_.add(caller, now_, rules_);
    pool_.checkout(now_, caller.ticket, caller.checkout);
}

void World::pause(ClientId client) { pool_.pause(now_, client, callers_.toggle_pause(client)); }

void World::cancel(unsigned pick) {
    const Caller* caller = callers_.choose(pick);
    if (caller == nullptr) return;
    pool_.cancel(now_, caller->ticket, caller->checkout.client);
    callers_.remove(caller->ticket);
}

void World::retry(unsigned pick) {
    pool_.advance(now_);
    observe();
    if (stranded_.empty()) return;
    Caller caller = stranded_.back();
    stranded_.pop_back();
    if (pick % 4 == 0) {
        pool_.cancel(now_, caller.ticket, caller.checkout.client);
    } else {
        caller.retried = true;
        callers_.add(caller, now_, rules_);
    }
    // After a cancel, this must come to nothing.
    pool_.retry(now_, caller.ticket);
}

void World::reply(WorkerId id) {
    if (id == WorkerId{}) return;
    workers_.at(id).spent |= workers_.at(id).traits.one_shot;
    pool_.replied(now_, id);
}

void World::give_back(WorkerId id) {
    if (id == WorkerId{}) return;
    Process& worker = workers_.at(id);
    if (worker.holders.size() <= 1) worker.state = State::ready;
    if (worker.holders.empty()) return pool_.tended(now_, id);
    const Caller holder = worker.holders.front();
    worker.holders.erase(worker.holders.begin());
    ++worker.uses;
    worker.lead_began = now_;
    // The holder of a shared worker may be evicted before its checkin counts.
    worker.spent |=
        holder.checkout.use == Use::connection && !worker.traits.server && !worker.traits.shared();
    pool_.checkin(now_, id, holder.ticket);
}

void World::give_up(WorkerId id, Reason reason) {
    pool_.advance(now_);
    observe();
    if (id == WorkerId{} || workers_.at(id).holders.empty()) return;
    Process& worker = workers_.at(id);
    const Caller holder = worker.holders.back();
    const bool others_stay = worker.traits.shared() && worker.holders.size() > 1;
    if (others_stay) {
        see(Evict{holder.ticket, id});
    }
    pool_.give_up(now_, id, holder.ticket, reason);
    observe();
    require(others_stay || worker.state == State::stopping,
            "a worker in an unknown state is retired");
}

void World::hand_back(WorkerId id, std::size_t kept) {
    pool_.advance(now_);
    observe();
    if (id == WorkerId{} || !workers_.at(id).in_turn) return;
    Process& worker = workers_.at(id);
    if (worker.holders.size() < 2) return;
    std::vector<Ticket> tickets;
    for (; worker.holders.size() > kept; worker.holders.pop_back()) {
        // The first may have been lent in the usual way, and then it has begun.
        if (!callers_.was_sent_ahead(worker.holders.back().ticket)) break;
        tickets.insert(tickets.begin(), worker.holders.back().ticket);
        callers_.hand_back(worker.holders.back().ticket);
    }
    if (worker.holders.empty()) worker.state = State::ready;
    pool_.hand_back(now_, id, tickets);
}

// A run of calls that take no time, after which the pool sends ahead.
void World::hurry(unsigned pick) {
    for (unsigned i = 0; i < 40; ++i) {
        checkout((pick + i) % 97 * 9);
        observe();
        if (i >= 4) give_back(choose({State::lent, State::tending}, pick + i));
        observe();
    }
}

std::size_t World::ahead() const {
    std::size_t count = 0;
    for (const auto& [id, worker] : workers_) {
        if (worker.in_turn && !worker.holders.empty()) count += worker.holders.size() - 1;
    }
    return count;
}

void World::become_ready(WorkerId id, bool in_turn) {
    if (id == WorkerId{}) return;
    Process& worker = workers_.at(id);
    worker.state = State::ready;
    worker.in_turn =
        in_turn && !worker.traits.shared() && !worker.traits.resets && !worker.traits.one_shot;
    if (in_turn) pool_.answers_in_turn(id);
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
        for (const auto& [id, worker] : workers_) {
            if (worker.recalled_at == now_) hand_back(id, 1);
        }
        observe();
    }
    now_ = end;
}

void World::reload(unsigned pick) {
    if (std::exchange(reloading_, true)) return;
    other_rules_ = random_rules(pick);
    proposed_ = pool_.reload(now_, other_rules_);
    other_configured_ = {other_rules_.size, other_rules_.max_overflow};
    if (other_configured_ != configured_) return;
    other_rules_.size = rules_.size;
    other_rules_.max_overflow = rules_.max_overflow;
}

void World::doubt(WorkerId id) {
    pool_.advance(now_);
    observe();
    if (id == WorkerId{}) return;
    workers_.at(id).spent = true;
    pool_.doubt(now_, id, Reason::in_doubt);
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
    for (const ClientId client : callers_.paused()) {
        pause(client);
        observe();
    }
    int rounds_at_size = 0;
    for (int round = 0; rounds_at_size < 3; ++round) {
        require(round < 400, "every caller is answered, and the pool settles at its size");
        behave();
        pass(250ms);
        behave();
        const Counts counts = pool_.counts();
        const std::size_t wanted =
            stopped_ ? 0 : std::clamp(rules_.spares, rules_.size, rules_.capacity());
        const bool settled = callers_.empty() && awaiting_replacement_.empty() && !reloading_ &&
                             !has_outdated() && counts.idle == wanted &&
                             workers_.size() == wanted && (stopped_ || pool_.established());
        rounds_at_size = settled ? rounds_at_size + 1 : 0;
    }
    check_indexes();
}

}  // namespace procpool::pool
