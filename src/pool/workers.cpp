// The life of one worker: its start, readiness, chores and retirement.
#include <utility>

#include "pool/excess.hpp"
#include "pool/pool.hpp"

namespace procpool::pool {
namespace {

// The proof time is counted in steps, and a step counts once however long it took. So time in
// which the supervisor was stopped, and could not see a crash, proves nothing.
constexpr Duration proof_step = Pool::proof_time / 4;
// If the last step ends later than this, an exit may be waiting to be read, so the proof waits too.
constexpr Duration time_to_see_exit = 50ms;

}  // namespace

// ---- Events

void Pool::ready(Time now, WorkerId id) {
    catch_up(now);
    if (WorkerRecord* worker = roster_.find(id); worker != nullptr && worker->starting()) {
        const bool checked = worker->traits.has_readiness_check;
        roster_.set_alarm(*worker, Alarm::proof, now + proof_step);
        roster_.set_alarm(*worker, Alarm::age, now + worker->traits.max_age);
        if (checked) unproven_ = excess(unproven_, 1);
        if (worker->stage == Stage::starting) {
            backoff_.came_up();
            make_idle(*worker);
        } else if (!is_candidate(*worker) && (checked || (reload_ && !proposing()))) {
            promote(*worker);
        }
    }
    settle();
}

void Pool::replied(Time now, WorkerId id) {
    WorkerRecord* worker = roster_.find(id);
    if (worker == nullptr || worker->has_replied) return;
    catch_up(now);
    if (worker->busy()) {
        worker->has_replied = true;
        prove(*worker);
        if (worker->traits.one_shot) retire_when_free(*worker, Reason::spent);
    }
    settle();
}

void Pool::tended(Time now, WorkerId id) {
    catch_up(now);
    WorkerRecord* worker = roster_.find(id);
    if (worker != nullptr && worker->stage != Stage::stopping && worker->traits.shared()) {
        worker->probe_is_due = false;
        roster_.set_alarm(*worker, Alarm::probe, now + worker->traits.probe_every);
    } else if (worker != nullptr && worker->busy() && worker->holders.empty()) {
        make_idle(*worker);
    }
    settle();
}

Weight Pool::weighed(Time now, WorkerId id, std::uint64_t bytes) {
    catch_up(now);
    Weight weight = Weight::fits;
    if (WorkerRecord* worker = roster_.find(id)) {
        const Traits& traits = worker->traits;
        if (worker->first_memory == 0) worker->first_memory = bytes;
        // Where uses cannot be seen, growth has to stand for them.
        const bool used = traits.accepts_by_itself
                              ? bytes > worker->first_memory + worker->first_memory / 10
                              : worker->uses > 0 || !worker->holders.empty();
        if (traits.max_memory > 0 && bytes > traits.max_memory) {
            weight = used ? Weight::outgrown : Weight::too_large_unused;
        }
        if (weight == Weight::outgrown) {
            traits.accepts_by_itself ? plan_replacement(*worker, Reason::max_memory)
                                     : retire_when_free(*worker, Reason::max_memory);
        }
    }
    settle();
    return weight;
}

void Pool::doubt(Time now, WorkerId id, Reason reason) {
    catch_up(now);
    if (WorkerRecord* worker = roster_.find(id)) retire_when_free(*worker, reason);
    settle();
}

void Pool::retire(Time now, WorkerId id, Ending ending) {
    catch_up(now);
    if (WorkerRecord* worker = roster_.find(id)) retire_now(*worker, ending);
    settle();
}

void Pool::exited(Time now, WorkerId id, Ending ending) {
    catch_up(now);
    if (WorkerRecord* worker = roster_.find(id)) {
        const bool unbidden = worker->stage != Stage::stopping;
        retire_now(*worker, ending);
        roster_.remove(*worker, unbidden);
    }
    settle();
}

// ---- Alarms

void Pool::ring(WorkerRecord& worker, Alarm alarm, Duration lateness) {
    switch (alarm) {
        case Alarm::proof: watch_proof(worker, lateness); break;
        case Alarm::age:
            if (worker.staying() && to_replace_.insert(worker.id).second) {
                worker.leaves_for = Reason::max_age;
            }
            break;
        case Alarm::probe: probe(worker); break;
        case Alarm::chore:
            if (worker.stage == Stage::tending) roster_.move(worker, Stage::serving);
            break;
        case Alarm::lease: end_leases(worker); break;
        case Alarm::slow: watch_lead(worker); break;
    }
}

void Pool::watch_proof(WorkerRecord& worker, Duration lateness) {
    worker.lived += proof_step;
    if (worker.lived < proof_time) {
        return roster_.set_alarm(worker, Alarm::proof, now_ + proof_step);
    }
    if (worker.lived == proof_time && lateness > time_to_see_exit) {
        return roster_.set_alarm(worker, Alarm::proof, now_ + time_to_see_exit);
    }
    prove(worker);
    if (worker.stage == Stage::successor) promote(worker);
}

void Pool::prove(WorkerRecord& worker) {
    roster_.set_alarm(worker, Alarm::proof, forever);
    if (!std::exchange(worker.proven, true) && !worker.traits.has_readiness_check) {
        unproven_ = excess(unproven_, 1);
    }
    backoff_.reset();
}

// ---- From stage to stage

void Pool::start(Stage stage, std::optional<std::size_t> index) {
    const bool candidate = stage == Stage::successor && proposing();
    WorkerRecord& worker =
        roster_.add({.index = index,
                     .generation = candidate ? reload_->generation : generation_,
                     .traits = (candidate ? reload_->other_rules : rules_).traits,
                     .started_at = now_,
                     .stage = stage});
    if (!candidate) backoff_.started(worker.id);
    // Workers that share the load evenly would all reach --max-uses together, so the first ones get
    // lower limits.
    if (!candidate && starts_ < rules_.size) {
        worker.traits.max_uses -= worker.traits.max_uses / 2 * starts_++ / rules_.size;
    }
    actions_.emplace_back(Start{worker.id, worker.slot, worker.generation, index});
}

// Its last holder has checked it in.
void Pool::take_back(WorkerRecord& worker) {
    worker.leading_since.reset();
    roster_.set_alarm(worker, Alarm::lease, forever);
    if (worker.uses == worker.traits.max_uses && !worker.spent()) {
        // It has shown that it works, and may not live to `proof_time`, which would end a back-off.
        prove(worker);
        retire_now(worker, {Reason::max_uses});
    } else if (worker.traits.resets && worker.staying()) {
        tend(worker, Chore::reset);
    } else {
        make_idle(worker);
    }
}

void Pool::probe(WorkerRecord& worker) {
    if (worker.traits.shared()) {
        worker.probe_is_due = true;  // Until `tended`.
        actions_.emplace_back(Tend{worker.id, Chore::probe});
    } else if (worker.stage == Stage::idle) {
        tend(worker, Chore::probe);
    } else {
        worker.probe_is_due = true;
    }
}

void Pool::tend(WorkerRecord& worker, Chore chore) {
    roster_.move(worker, Stage::tending);
    roster_.set_alarm(worker, Alarm::chore, now_ + short_wait);
    actions_.emplace_back(Tend{worker.id, chore});
}

void Pool::make_idle(WorkerRecord& worker) {
    if (!worker.staying()) return retire_now(worker, {worker.leaves_for});
    if (!worker.traits.shared() && std::exchange(worker.probe_is_due, false)) {
        return tend(worker, Chore::probe);
    }
    roster_.move(worker, Stage::idle);
    roster_.set_alarm(worker, Alarm::chore, forever);
    if (!worker.probe_is_due) {
        roster_.set_alarm_if_sooner(worker, Alarm::probe, now_ + worker.traits.probe_every);
    }
}

void Pool::retire_when_free(WorkerRecord& worker, Reason reason) {
    if (!worker.busy()) return retire_now(worker, {reason});
    if (worker.staying() || reason == Reason::spent) worker.leaves_for = reason;
    if (!worker.staying()) return;
    outdated_.erase(worker.id);
    to_replace_.erase(worker.id);
    roster_.move(worker, worker.traits.shared() ? Stage::draining : Stage::leaving);
}

void Pool::retire_now(WorkerRecord& worker, Ending ending) {
    if (worker.stage == Stage::stopping) return;
    // One that never reads, or that is refused, has failed to start however long it has lived.
    const bool certain =
        ending.reason == Reason::start_timeout || ending.reason == Reason::start_failed;
    const bool failed_start =
        ending.never_served && (certain || (!worker.proven && !worker.was_leased));
    const bool fails_reload =
        worker.stage == Stage::successor && reload_ && worker.generation == reload_->generation;
    actions_.emplace_back(Retire{worker.id, ending.reason, failed_start, fails_reload});
    for (const Caller& holder : worker.holders.all()) strand(holder, worker);
    worker.holders = {};
    outdated_.erase(worker.id);
    to_replace_.erase(worker.id);
    roster_.clear_alarms(worker);
    roster_.move(worker, Stage::stopping);
    for (auto& request : requested_) request.second += failed_start ? 1 : 0;
    if (fails_reload) {
        fail_reload();
    } else if (failed_start) {
        backoff_.failed(worker.id, now_);
    }
    backoff_.left(worker.id);
}

}  // namespace procpool::pool
