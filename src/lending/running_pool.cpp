// The pool's life and its workers' lives. Loans are in running_pool_loans.cpp.

#include "lending/running_pool.hpp"

#include "base/random.hpp"
#include "lending/explain.hpp"

namespace procpool::lending {

RunningPool::RunningPool(worker::Host& host, MemoryGauge& gauge, config::PoolSettings settings,
                         io::Callback emptied)
    : gauge_(gauge),
      emptied_(std::move(emptied)),
      crew_(host, *this, std::move(settings)),
      records_(host.log, name()),
      hints_(host.loop, host.log, name(), [this] { return crew_.workers(); }),
      slow_calls_(host.loop, host.log, name()),
      pool_(io::now(), this->settings().rules, static_cast<std::uint32_t>(random_number())),
      deadline_(host.loop,
                [this] {
                    pool_.advance(io::now());
                    act();
                }),
      memory_timer_(
          host.loop,
          [this] { memory_reading_ = gauge_.await_reading([this] { check_idle_memory(); }); }),
      progress_(host.loop, [this] { report_progress(); }) {
    act();
    check_idle_memory();
}

// ---- The operator

void RunningPool::await_established(Done done, bool patient) {
    awaiting_.push_back({std::move(done), patient});
    if (!patient) start_timed_out_ = false;
    progress_.schedule();
}

void RunningPool::resize(std::size_t size, std::size_t max_overflow) {
    pool_.resize(io::now(), size, max_overflow);
    act();
}

void RunningPool::reload(config::PoolSettings settings, Done done) {
    pool::Rules rules = settings.rules;
    const pool::Rules& former = this->settings().rules;
    // A resize stands until the settings name another size.
    if (rules.size == former.size && rules.max_overflow == former.max_overflow) {
        rules.size = pool_.rules().size;
        rules.max_overflow = pool_.rules().max_overflow;
    }
    reloading_ = std::move(done);
    crew_.add_program(pool_.reload(io::now(), rules), std::move(settings));
    act();
}

bool RunningPool::replace(pid_t pid, bool now, const Done& done) {
    const Member* member = crew_.find(pid);
    if (member == nullptr) return false;
    replacements_.push_back({member->id, records_.stats().failed_starts, done});
    now ? pool_.retire(io::now(), member->id, {Reason::requested})
        : pool_.replace(io::now(), member->id, Reason::requested);
    act();
    return true;
}

void RunningPool::stop(Time deadline) {
    pool_.stop(io::now(), deadline);
    act();
}

void RunningPool::report_replacements() {
    for (Replacement& each : std::exchange(replacements_, {})) {
        if (!pool_.roster().stays(each.worker)) {
            each.done({});
        } else if (records_.stats().failed_starts > each.failed_starts + 1) {
            each.done(records_.start_error().within(
                "it stays until a new worker starts, and that keeps failing"));
        } else {
            replacements_.push_back(std::move(each));
        }
    }
}

void RunningPool::report_progress() {
    report_replacements();
    if (pool_.stopping() && crew_.empty()) {
        crew_.wind_down();
        emptied_();
    }
    Outcome outcome;
    if (pool_.stopping()) {
        outcome = Problem{"pool " + name() + " was stopped"};
    } else if (!pool_.established()) {
        if (!pool_.backing_off() && !start_timed_out_) return;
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

// ---- Workers

void RunningPool::on_started(Member& member) {
    records_.started(member.worker->pid());
    if (member.worker->settings().rules.traits.has_readiness_check) hints_.output_is_due();
}

void RunningPool::on_ready(Member& member) {
    records_.ready(member.worker->pid());
    pool_.ready(io::now(), member.id);
    act();
}

void RunningPool::on_fault(Member& member, worker::Fault fault) {
    pool_.retire(io::now(), member.id, {fault.reason, fault.never_served});
    member.fault = std::move(fault);
    act();
}

void RunningPool::on_gone(Member& member, worker::Fault fault) {
    pool_.exited(io::now(), member.id, {fault.reason, fault.never_served});
    member.fault = std::move(fault);
    act();
    crew_.remove(member.id);
    progress_.schedule();
}

// For workers that grow while idle. One at a time, so that they are not all away together.
void RunningPool::check_idle_memory() {
    const std::uint64_t limit = settings().max_memory;
    if (limit == 0 || pool_.stopping()) return;
    memory_timer_.set_after(1s);
    for (const pool::WorkerRecord& idle : pool_.roster().in(pool::Stage::idle)) {
        Member& member = crew_.at(idle.id);
        const pid_t pid = member.worker->pid();
        const std::uint64_t size = gauge_.of(pid);
        if (member.first_memory == 0) member.first_memory = size;
        if (size <= limit) continue;
        // Where uses cannot be seen, growth has to stand for them.
        if (idle.traits.accepts_by_itself ? size <= member.first_memory + member.first_memory / 10
                                          : idle.uses == 0) {
            hints_.too_large_unused(pid, size, limit);
            continue;
        }
        pool_.outgrew(io::now(), idle.id);
        return act();
    }
}

// ---- Actions

void RunningPool::act() {
    if (std::exchange(acting_, true)) return;
    while (pool_.take_actions(actions_), !actions_.empty()) {
        for (const pool::Action& action : actions_) {
            std::visit([this](const auto& each) { take(each); }, action);
        }
    }
    acting_ = false;
    deadline_.set(pool_.next_deadline());
    if (!awaiting_.empty() || !replacements_.empty() || pool_.stopping()) progress_.schedule();
}

void RunningPool::take(const pool::Start& start) {
    crew_.add(start);
    if (pool_.waiting() > 0) hints_.overflow_started();
}

void RunningPool::take(const pool::Tend& tend) {
    const Member& member = crew_.at(tend.worker);
    if (tend.chore == pool::Chore::probe) return member.worker->probe();
    member.stdio->send({*member.worker->settings().reset}, io::now(),
                       worker::StdioWorker::Purpose::reset);
}

void RunningPool::take(const pool::Retire& retire) {
    Member& member = crew_.at(retire.worker);
    worker::Worker& worker = *member.worker;
    const bool own_fault = member.fault.has_value();
    const bool was_used = !member.holders.empty();
    worker::Fault fault =
        own_fault ? std::move(*member.fault)
                  : worker::Fault{retire.reason,
                                  explain_retirement(retire.reason, worker.settings(), was_used)};
    records_.retired(retire, worker.pid(), fault);
    start_timed_out_ |= retire.failed_start && retire.reason == Reason::start_timeout;
    if (retire.reason == Reason::overflow) hints_.overflow_retired();
    if (!retire.failed_start) hints_.retired(worker, retire.reason);
    if (fault.never_served && !retire.failed_start && member.stdio != nullptr &&
        !worker.settings().rules.traits.has_readiness_check) {
        hints_.died_late();
    }

    worker.stop(!own_fault && !was_used && is_routine(retire.reason));
    tell_holders(member, fault);
    // One that was never launched has no exit to wait for.
    if (!worker.started() && !own_fault) on_gone(member, {retire.reason});
}

void RunningPool::take(const pool::Adopt& adopt) {
    crew_.adopt(adopt.generation);
    hints_.program_changed();
    memory_timer_.set_after(settings().max_memory > 0 ? 1s : forever);
}

void RunningPool::take(const pool::Reloaded& reloaded) {
    crew_.forget_other_programs();
    const Outcome outcome = explain_reload(reloaded.verdict, records_.start_error());
    std::exchange(reloading_, {})(outcome ? outcome : outcome.problem().within("pool " + name()));
}

}  // namespace procpool::lending
