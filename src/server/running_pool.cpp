#include "server/running_pool.hpp"

#include "base/random.hpp"
#include "server/explain.hpp"
#include "worker/socket_worker.hpp"

namespace procpool::server {

Member::Member(RunningPool& owner, const pool::Start& start,
               const worker::Worker::Settings& settings)
    : pool(owner), id(start.worker), slot(start.slot) {
    if (settings->worker_socket) {
        worker = std::make_unique<worker::SocketWorker>(owner.host_, *this, settings);
    } else {
        auto made = std::make_unique<worker::StdioWorker>(owner.host_, *this, settings);
        stdio = made.get();
        worker = std::move(made);
    }
}

void Member::on_ready() { pool.on_ready(*this); }
void Member::on_reply(const Result<std::string>& reply) { pool.on_reply(*this, reply); }
void Member::on_fault(worker::Fault cause) { pool.on_fault(*this, std::move(cause)); }
void Member::on_gone(worker::Fault cause) { pool.on_gone(*this, std::move(cause)); }

RunningPool::RunningPool(worker::Host& host, MemoryGauge& gauge, config::PoolSettings settings,
                         io::Callback emptied)
    : host_(host),
      gauge_(gauge),
      settings_(std::make_shared<config::PoolSettings>(std::move(settings))),
      emptied_(std::move(emptied)),
      pool_(io::now(), settings_->rules, static_cast<std::uint32_t>(random_number())),
      graveyard_(host.loop),
      launcher_(host.loop, [this] { launch_one(); }),
      deadline_(host.loop,
                [this] {
                    pool_.advance(io::now());
                    act();
                }),
      memory_timer_(host.loop, [this] { check_idle_memory(); }),
      progress_(host.loop, [this] { report_progress(); }),
      hints_(host.loop, host.log, name(), [this] {
          std::vector<const worker::Worker*> workers;
          for (const auto id : pool_.roster().ids()) workers.push_back(member(id).worker.get());
          return workers;
      }) {
    act();
    check_idle_memory();
}

// ---- The operator

void RunningPool::await_established(Done done, bool patient) {
    awaiting_.emplace_back(std::move(done), patient);
    start_timed_out_ = false;
    progress_.schedule();
}

void RunningPool::resize(std::size_t size, std::size_t max_overflow) {
    pool_.resize(io::now(), size, max_overflow);
    act();
}

void RunningPool::reload(config::PoolSettings settings, Done done) {
    pool::Rules rules = settings.rules;
    // A resize stands until the settings name another size.
    if (rules.size == settings_->rules.size &&
        rules.max_overflow == settings_->rules.max_overflow) {
        rules.size = pool_.rules().size;
        rules.max_overflow = pool_.rules().max_overflow;
    }
    other_settings_ = std::make_shared<config::PoolSettings>(std::move(settings));
    reloading_ = std::move(done);
    pool_.reload(io::now(), rules);
    act();
}

void RunningPool::stop(Time deadline) {
    pool_.stop(io::now(), deadline);
    act();
}

void RunningPool::report_progress() {
    if (pool_.stopping() && empty()) emptied_();
    Outcome outcome;
    if (pool_.stopping()) {
        outcome = Problem{"pool " + name() + " was stopped"};
    } else if (!pool_.established()) {
        if (!pool_.backing_off() && !start_timed_out_) return;
        outcome = Problem{"pool " + name() + " cannot start its workers: " + start_error_};
    }
    for (auto& [done, patient] : std::exchange(awaiting_, {})) {
        if (patient && !outcome) {
            awaiting_.emplace_back(std::move(done), true);
        } else {
            done(outcome);
        }
    }
}

// ---- Borrowers

void RunningPool::checkout(Borrower& borrower, Time now) {
    borrower.ticket_ = pool::Ticket{++last_ticket_};
    waiters_.emplace(borrower.ticket_, &borrower);
    pool_.checkout(now, borrower.ticket_, borrower.request_);
    act();
}

void RunningPool::cancel(pool::Ticket ticket) {
    waiters_.erase(ticket);
    pool_.cancel(io::now(), ticket);
    act();
}

void RunningPool::send(Member& member, std::string&& request, std::optional<Duration> timeout) {
    member.call_began = member.stdio->send(
        std::move(request), timeout.value_or(member.worker->settings().call_timeout));
    hints_.output_is_due();
}

void RunningPool::note_reply(Member& member) {
    if (member.worker->has_replied()) return;
    member.worker->note_reply();
    pool_.replied(io::now(), member.id);
    act();
}

void RunningPool::checkin(Member& member) {
    const worker::Worker& worker = *member.worker;
    if (worker.has_replied() && worker.settings().one_shot()) return;  // Its exit comes next.
    if (too_large(member)) return retire(member, Reason::max_memory);
    pool_.checkin(io::now(), member.id);
    act();
}

void RunningPool::retire(Member& member, Reason reason) {
    pool_.retire(io::now(), member.id, {reason});
    act();
}

// ---- Workers

// One in each turn of the loop, since a fork holds everything else up.
void RunningPool::launch_one() {
    const auto found = members_.find(unlaunched_.front());
    unlaunched_.pop_front();
    if (unlaunched_.empty()) launcher_.stop();
    if (found == members_.end()) return;
    Member& member = *found->second;
    if (const auto started = member.worker->start(member.slot); !started) {
        return on_gone(member, {Reason::start_failed, started.problem().message, true});
    }
    ++stats_.starts;
    log(io::Level::debug, "start", member);
    if (member.worker->settings().rules.traits.announces) hints_.output_is_due();
}

void RunningPool::on_ready(Member& member) {
    log(io::Level::debug, "ready", member);
    pool_.ready(io::now(), member.id);
    act();
}

void RunningPool::on_reply(Member& member, const Result<std::string>& reply) {
    const Time now = io::now();
    hints_.output_came();
    pool_.replied(now, member.id);
    if (const auto began = std::exchange(member.call_began, std::nullopt)) {
        stats_.calls.observe(now - *began);
        if (!reply) stats_.count(Code::failed);
        member.holder != nullptr ? member.holder->on_reply(reply) : checkin(member);
    } else {
        pool_.tended(now, member.id);
    }
    act();
}

void RunningPool::on_fault(Member& member, worker::Fault fault) {
    pool_.retire(io::now(), member.id, {fault.reason, fault.unused});
    member.fault = std::move(fault);
    act();
}

void RunningPool::on_gone(Member& member, worker::Fault fault) {
    member.gone = true;

    pool_.exited(io::now(), member.id, {fault.reason, fault.unused});
    member.fault = std::move(fault);
    act();
    graveyard_.bury(std::move(members_.extract(member.id).mapped()));
    progress_.schedule();
}

bool RunningPool::too_large(const Member& member) {
    const std::uint64_t limit = member.worker->settings().max_memory;
    return limit > 0 && gauge_.measure(member.worker->pid()) > limit;
}

// For workers that grow while idle. One at a time, so that they are not all away together.
void RunningPool::check_idle_memory() {
    if (settings_->max_memory == 0 || pool_.stopping()) return;
    memory_timer_.set_after(1s);
    for (const pool::Worker& idle : pool_.roster().in(pool::Stage::idle)) {
        if (Member& member = *members_.at(idle.id); too_large(member)) {
            return retire(member, Reason::max_memory);
        }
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
    // Ringing early does no harm, and under load the deadline moves later with every call.
    const Time next = pool_.next_deadline();
    if (next < deadline_.due() || next >= forever) deadline_.set(next);
    if (!awaiting_.empty() || pool_.stopping()) progress_.schedule();
}

void RunningPool::take(const pool::Start& start) {
    members_.emplace(
        start.worker,
        std::make_unique<Member>(*this, start, start.candidate ? other_settings_ : settings_));
    unlaunched_.push_back(start.worker);
    launcher_.start();
    if (!waiters_.empty()) hints_.overflow_started();
}

void RunningPool::take(const pool::Grant& grant) {
    Member& member = *members_.at(grant.worker);
    Borrower* borrower = take_waiter(grant.ticket);
    if (borrower == nullptr) return checkin(member);
    member.holder = borrower;
    borrower->member_ = &member;
    if (!borrower->request_.again) stats_.waits.observe(io::now() - borrower->asked_at_);
    borrower->on_grant();
}

void RunningPool::take(const pool::Refuse& refuse) {
    Borrower* borrower = take_waiter(refuse.ticket);
    if (borrower == nullptr) return;
    const Error error = explain_refusal(refuse.refusal, name(), pool_.rules(), start_error_);
    stats_.count(error.code());
    borrower->on_refusal(error);
}

void RunningPool::take(const pool::Tend& tend) {
    using Purpose = worker::StdioWorker::Purpose;
    worker::StdioWorker& worker = *members_.at(tend.worker)->stdio;
    const config::PoolSettings& settings = worker.settings();
    if (tend.chore == pool::Chore::probe) {
        worker.send(*settings.probe, settings.call_timeout, Purpose::probe);
    } else {
        worker.send(*settings.reset, settings.call_timeout, Purpose::reset);
    }
}

void RunningPool::take(const pool::Retire& retire) {
    Member& member = *members_.at(retire.worker);
    worker::Worker& worker = *member.worker;
    worker::Fault fault =
        member.fault
            ? std::move(*member.fault)
            : worker::Fault{retire.reason, explain_retirement(retire.reason, worker.settings())};
    record(retire, member, fault);
    worker.stop();

    const Error error = explain_loss(worker.pid(), fault);
    if (const auto began = std::exchange(member.call_began, std::nullopt);
        began && !fault.untouched) {
        stats_.calls.observe(io::now() - *began);
        stats_.count(error.code());
    }
    if (Borrower* holder = member.holder) {
        holder->let_go();
        holder->on_loss(fault, error);
    }
    // One that was never launched has no exit to wait for.
    if (worker.pid() == 0 && !member.gone) on_gone(member, {retire.reason});
}

void RunningPool::swap_settings() {
    settings_.swap(other_settings_);
    hints_.program_changed();
    memory_timer_.set_after(settings_->max_memory > 0 ? 1s : forever);
}

void RunningPool::take(const pool::Reloaded& reloaded) {
    using Verdict = pool::Reloaded::Verdict;
    Outcome outcome;
    if (reloaded.verdict == Verdict::start_failed) {
        outcome =
            Problem{"a new worker failed to start, so the old settings stay: " + start_error_};
    } else if (reloaded.verdict == Verdict::no_room) {
        outcome = Problem{"every worker is held, so there is no room to try a new one"};
    } else if (reloaded.verdict == Verdict::stopped) {
        outcome = Problem{"it was stopped"};
    }
    std::exchange(reloading_, {})(outcome ? outcome : outcome.problem().within("pool " + name()));
}

Borrower* RunningPool::take_waiter(pool::Ticket ticket) {
    const auto found = waiters_.extract(ticket);
    if (!found) return nullptr;
    found.mapped()->ticket_ = {};
    return found.mapped();
}

void RunningPool::record(const pool::Retire& retire, const Member& member,
                         const worker::Fault& fault) {
    const pid_t pid = member.worker->pid();
    const io::Level level = retire.failed_start ? io::Level::error : severity(retire.reason);
    stats_.count(retire.reason);
    if (level >= io::Level::warn) last_error_ = tell(pid, fault);
    if (retire.failed_start) {
        ++stats_.failed_starts;
        start_error_ = last_error_;
        start_timed_out_ = start_timed_out_ || retire.reason == Reason::start_timeout;
    }
    if (fault.unused && !retire.failed_start && member.stdio != nullptr &&
        !member.worker->settings().rules.traits.announces) {
        hints_.died_late();
    }
    if (retire.reason == Reason::overflow) hints_.overflow_retired();
    host_.log.event({.level = level,
                     .event = "retire",
                     .pool = name(),
                     .pid = pid,
                     .reason = procpool::name(retire.reason),
                     .message = fault.detail});
}

void RunningPool::log_gateway_refusal(const Error& error) {
    if (!refusal_warnings_.allows(io::now())) return;
    const std::string message = std::string("the gateway closed a client: ") + error.what();
    host_.log.event(
        {.level = io::Level::warn, .event = "limit", .pool = name(), .message = message});
}

void RunningPool::log(io::Level level, std::string_view event, const Member& member) {
    host_.log.event({.level = level, .event = event, .pool = name(), .pid = member.worker->pid()});
}

}  // namespace procpool::server
