#include "lending/member.hpp"

#include <algorithm>

#include "lending/explain.hpp"
#include "lending/loan.hpp"
#include "worker/speaking/socket_worker.hpp"

namespace procpool::lending {

Member::Member(worker::Host& host, RunningPool& pool, pool::WorkerId own_id,
               worker::Identity identity)
    : id(own_id), pool_(pool) {
    worker::Observer& self = *this;
    if (identity.program->settings().worker_socket) {
        worker = std::make_unique<worker::SocketWorker>(host, self, std::move(identity));
    } else {
        auto made = worker::StdioWorker::make(host, self, std::move(identity));
        stdio = made.get();
        worker = std::move(made);
    }
}

// ---- Start

void Member::start() {
    if (const auto started = worker->start(); !started) {
        return on_gone({Reason::start_failed, started.problem().message, true});
    }
    if (worker->pid() != 0) note_start();
}

// A fork has no pid until its template has answered, so its start is noted with its next event.
void Member::note_start() {
    if (!std::exchange(start_noted_, true)) pool_.records().started(worker->pid());
}

void Member::on_ready() {
    note_start();
    pool_.records().ready(worker->pid());
    if (worker->answers_in_turn()) pool_.state_.answers_in_turn(id);
    pool_.report(&pool::Pool::ready, id);
}

// ---- Use

void Member::note_reply() {
    pool_.hints_.output_came();
    if (!std::exchange(reply_noted_, true)) pool_.state_.replied(io::now(), id);
}

void Member::weigh_after_use() {
    const pool::Traits& traits = worker->settings().rules.traits;
    // A batch is weighed once, at its end. Other workers may never be without holders.
    if (traits.max_memory == 0 ||
        (!holders.empty() && !traits.shared() && !worker->answers_in_turn()))
        return;
    pool_.state_.weighed(io::now(), id, pool_.census_.estimate(worker->pid()));
}

void Member::note_if_deserted() {
    if (abandoned_calls > 0 && abandoned_calls == holders.size() && stdio->cancels()) {
        pool_.state_.deserted(io::now(), id);
    }
}

void Member::on_tended() {
    if (stdio != nullptr) note_reply();
    pool_.report(&pool::Pool::tended, id);
}

void Member::on_doubt(Reason reason) { pool_.report(&pool::Pool::doubt, id, reason); }

void Member::on_hint(const std::string& hint) { pool_.hints_.pass_on(worker->pid(), hint); }

// The rules hear of all that are still wanted at once, so that those keep their order.
void Member::on_handed_back(std::span<const std::shared_ptr<worker::Call>> calls) {
    std::vector<pool::Ticket> tickets;
    std::vector<std::shared_ptr<worker::Call>> unwanted;
    for (const auto& call : calls) {
        Loan* const loan = Loan::of(*call);
        if (loan == nullptr || call->abandoned || loan->withdrawn()) {
            unwanted.push_back(call);
        } else {
            tickets.push_back(loan->ticket());
            loan->wait_again();
        }
    }
    pool_.state_.hand_back(io::now(), id, tickets);
    note_if_deserted();
    pool_.act();
    for (const auto& call : unwanted) {
        if (call->listener != nullptr) call->listener->on_dropped();
    }
}

void Member::evict(pool::Ticket ticket) {
    const auto holder = std::ranges::find(holders, ticket, &Loan::ticket);
    if (holder == holders.end()) return;
    const worker::Fault fault{Reason::lease_timeout,
                              explain_retirement(Reason::lease_timeout, worker->settings(), true)};
    (*holder)->on_loss({fault.reason, fault.detail, explain_loss(worker->pid(), fault)});
}

// ---- Idle connections

void IdleConnection::rest_at(Member& member) {
    member_ = &member;
    place_ = member.idle_connections_.insert(member.idle_connections_.end(), this);
}

void IdleConnection::wake() {
    if (member_ != nullptr) std::exchange(member_, nullptr)->idle_connections_.erase(place_);
}

// A server with one thread accepts nothing while it keeps another client's connection.
void Member::make_room(std::size_t extra) {
    const std::size_t most = worker->settings().rules.traits.concurrency;
    while (!idle_connections_.empty() && idle_connections_.size() + holders.size() + extra > most) {
        idle_connections_.front()->close_idle();
    }
}

// ---- End

void Member::on_fault(worker::Fault fault) {
    note_start();
    const pool::Ending ending{fault.reason, fault.never_served};
    fault_ = std::move(fault);
    pool_.report(&pool::Pool::retire, id, ending);
}

void Member::on_gone(worker::Fault fault) {
    note_start();
    const pool::Ending ending{fault.reason, fault.never_served};
    fault_ = std::move(fault);
    pool_.report(&pool::Pool::exited, id, ending);
    pool_.remove(id);
}

void Member::retire(const pool::Retire& retire) {
    const bool own_fault = fault_.has_value();
    const bool was_used = !holders.empty();
    worker::Fault fault =
        own_fault ? std::move(*fault_)
                  : worker::Fault{retire.reason,
                                  explain_retirement(retire.reason, worker->settings(), was_used)};
    if (!own_fault) fault.call_id = worker->running_call();
    pool_.records().retired(retire, worker->pid(), fault);
    pool_.hints_.retired(*worker, retire, fault);

    while (!idle_connections_.empty()) idle_connections_.front()->close_idle();
    worker->stop(retire.reason, !own_fault && !was_used && is_routine(retire.reason));
    tell_holders(fault);
    // One that was never launched has no exit to wait for, and is not counted as a start.
    start_noted_ = start_noted_ || !worker->started();
    if (!worker->started() && !own_fault) on_gone({retire.reason});
}

void Member::tell_holders(const worker::Fault& fault) {
    Failure failure = explain_loss(worker->pid(), fault);
    if (std::ranges::count(holders, false, &Loan::call_is_unread) > 1) failure.cause = Cause::batch;
    // If it was shared, there is no telling whose connection is the one that was not accepted.
    const bool unaccepted =
        fault.connection_unaccepted && !worker->settings().rules.traits.shared();
    // Last first, since each that retries goes to the front of the queue.
    while (!holders.empty()) {
        holders.back()->on_loss({fault.reason, fault.detail, failure, unaccepted});
    }
}

}  // namespace procpool::lending
