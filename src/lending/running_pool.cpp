#include "lending/running_pool.hpp"

#include "base/random.hpp"
#include "lending/explain.hpp"
#include "lending/loan.hpp"

namespace procpool::lending {

RunningPool::RunningPool(worker::Host& host, config::PoolSettings settings, io::Callback emptied)
    : loop_(host.loop),
      census_(host.census),
      emptied_(std::move(emptied)),
      crew_(host, *this, std::move(settings)),
      records_(host.log, name()),
      hints_(host.log, name()),
      state_(io::now(), this->settings().rules, static_cast<std::uint32_t>(random_number())),
      deadline_(host.loop, [this] { report(&pool::Pool::advance); }),
      closed_loans_(host.loop),
      memory_timer_(host.loop,
                    [this] {
                        memory_reading_ =
                            census_.await_reading(crew_.pids(), worker::Census::Detail::resident,
                                                  [this] { check_idle_memory(); });
                    }),
      progress_(host.loop, [this] { report_progress(); }) {
    act();
    check_idle_memory();
}

RunningPool::~RunningPool() {
    acting_ = true;  // No worker is started or lent any more.
    while (!abandoned_.empty()) abandoned_.begin()->second->close();
}

// ---- The operator

void RunningPool::await_established(Done done, bool patient) {
    awaiting_.push_back({std::move(done), patient});
    if (!patient) start_timed_out_ = false;
    progress_.schedule();
}

void RunningPool::resize(std::size_t size, std::size_t max_overflow) {
    report(&pool::Pool::resize, size, max_overflow);
}

void RunningPool::reload(config::PoolSettings settings, Done done) {
    const pool::Rules rules = settings.rules;
    reloading_ = std::move(done);
    crew_.add_program(state_.reload(io::now(), rules), std::move(settings));
    act();
}

bool RunningPool::replace(pid_t pid, bool at_once, const Done& done) {
    const Member* member = crew_.find(pid);
    if (member == nullptr) return false;
    replacements_.emplace(member->id, done);
    report(&pool::Pool::replace, member->id, at_once);
    return true;
}

void RunningPool::stop(Time deadline) { report(&pool::Pool::stop, deadline); }

void RunningPool::pause(pool::ClientId client, bool paused) {
    report(&pool::Pool::pause, client, paused);
}

void RunningPool::report_progress() {
    if (state_.stopping() && crew_.empty()) {
        crew_.wind_down();
        emptied_();
    }
    Outcome outcome;
    if (state_.stopping()) {
        outcome = Problem{"pool " + name() + " was stopped"};
    } else if (!state_.established()) {
        if (!state_.backing_off() && !start_timed_out_) return;
        outcome = records_.start_error().within("pool " + name() + " cannot start its workers");
    }
    for (Awaiting& each : std::exchange(awaiting_, {})) {
        if (each.patient && !outcome) {
            awaiting_.push_back(std::move(each));
        } else {
            each.done(outcome);
        }
    }
}

std::vector<const Loan*> RunningPool::loans() const {
    std::vector<const Loan*> all;
    for (const pool::WorkerId id : state_.roster().ids()) {
        const auto& holders = crew_.at(id).holders;
        all.insert(all.end(), holders.begin(), holders.end());
    }
    for (const auto& [ticket, waiter] : waiters_) all.push_back(waiter);
    return all;
}

// ---- Workers

void RunningPool::remove(pool::WorkerId id) {
    crew_.remove(id);
    progress_.schedule();
}

// For workers that grow while idle. One at a time, so that they are not all away together.
void RunningPool::check_idle_memory() {
    const std::uint64_t limit = settings().rules.traits.max_memory;
    if (limit == 0 || state_.stopping()) return;
    memory_timer_.set_after(1s);
    for (const pool::WorkerId id : state_.roster().ids()) {
        if (state_.roster().at(id).stage != pool::Stage::idle) continue;
        const pid_t pid = crew_.at(id).worker->pid();
        const std::uint64_t size = census_.resident(pid);
        const pool::Weight weight = state_.weighed(io::now(), id, size);
        if (weight == pool::Weight::too_large_unused) hints_.too_large_unused(pid, size, limit);
        if (weight == pool::Weight::outgrown) break;
    }
    act();
}

// ---- Actions

void RunningPool::act() {
    if (std::exchange(acting_, true)) return;
    while (state_.take_actions(actions_), !actions_.empty()) {
        for (const pool::Action& action : actions_) {
            std::visit([this](const auto& each) { take(each); }, action);
        }
    }
    acting_ = false;
    deadline_.set(state_.next_deadline());
    if (!awaiting_.empty() || state_.stopping()) progress_.schedule();
}

void RunningPool::take(const pool::Start& start) {
    // A pool that is in use must not wait behind a reload of hundreds.
    const bool urgent = last_ticket_ > 0 && state_.roster().count(pool::Stage::starting) > 0;
    crew_.add(start, urgent);
    if (state_.waiting() > 0) hints_.overflow_started();
}

void RunningPool::take(const pool::Grant& grant) {
    const auto waiter = waiters_.extract(grant.ticket);
    // Its loan may have been closed since the rules chose it.
    if (!waiter) return state_.checkin(io::now(), grant.worker, grant.ticket);
    waiter.mapped()->on_grant(crew_.at(grant.worker));
}

void RunningPool::take(const pool::Refuse& refuse) {
    if (const auto waiter = waiters_.extract(refuse.ticket)) {
        waiter.mapped()->on_refusal(
            explain_refusal(refuse.refusal, name(), state_.rules(), records_));
    }
}

void RunningPool::take(const pool::Recall& recall) { crew_.at(recall.worker).stdio->recall(); }

void RunningPool::take(const pool::Evict& evict) { crew_.at(evict.worker).evict(evict.ticket); }

void RunningPool::take(const pool::Tend& tend) {
    Member& member = crew_.at(tend.worker);
    member.make_room(1);
    tend.chore == pool::Chore::probe ? member.worker->probe() : member.stdio->reset();
}

void RunningPool::take(const pool::Retire& retire) {
    start_timed_out_ |= retire.failed_start && retire.reason == Reason::start_timeout;
    crew_.at(retire.worker).retire(retire);
}

void RunningPool::take(const pool::Adopt& adopt) {
    crew_.adopt(adopt.generation);
    hints_.program_changed();
    memory_timer_.set_after(settings().rules.traits.max_memory > 0 ? 1s : forever);
}

void RunningPool::take(const pool::Reloaded& reloaded) {
    crew_.forget_other_programs();
    const Outcome outcome = explain_reload(reloaded.verdict, records_.start_error());
    std::exchange(reloading_, {})(outcome ? outcome : outcome.problem().within("pool " + name()));
}

void RunningPool::take(const pool::Replaced& replaced) {
    const Done done = replacements_.extract(replacements_.lower_bound(replaced.worker)).mapped();
    done(replaced.done ? Outcome()
                       : records_.start_error().within(
                             "it stays until a new worker starts, and that keeps failing"));
}

}  // namespace procpool::lending
