// Loans: from a borrower's checkout, through its worker's replies, to its checkin or loss.

#include <algorithm>

#include "lending/checks.hpp"
#include "lending/explain.hpp"
#include "lending/running_pool.hpp"

namespace procpool::lending {

// ---- Waiting

pool::Ticket RunningPool::open_loan(Borrower& borrower) {
    const pool::Ticket ticket{++last_ticket_};
    loans_.emplace(ticket, LoanRecord{&borrower});
    return ticket;
}

void RunningPool::hand_over(pool::Ticket ticket, Borrower& borrower) {
    loans_.at(ticket).borrower = &borrower;
}

void RunningPool::close_loan(pool::Ticket ticket) {
    if (holds(ticket)) give_up(ticket, Reason::holder_died);
    if (const auto loan = loans_.extract(ticket)) {
        pool_.cancel(io::now(), ticket, loan.mapped().client);
        act();
    }
}

void RunningPool::checkout(pool::Ticket ticket, const pool::Checkout& checkout) {
    LoanRecord& loan = loans_.at(ticket);
    loan.client = checkout.client;
    loan.use = checkout.use;
    loan.since = io::now();
    pool_.checkout(loan.since, ticket, checkout);
    act();
}

void RunningPool::urge(pool::Ticket ticket) {
    if (!waits(ticket)) return;
    pool_.urge(io::now(), ticket, loans_.at(ticket).client);
    act();
}

void RunningPool::retry(pool::Ticket ticket) {
    loans_.at(ticket).stage = LoanRecord::Stage::waiting_again;
    pool_.retry(io::now(), ticket);
    act();
}

void RunningPool::pause(pool::ClientId client, bool paused) {
    pool_.pause(io::now(), client, paused);
    act();
}

void RunningPool::take(const pool::Grant& grant) {
    const auto found = loans_.find(grant.ticket);
    if (found == loans_.end()) return pool_.checkin(io::now(), grant.worker, grant.ticket);
    LoanRecord& loan = found->second;
    const Time now = pool_.now();
    if (loan.stage == LoanRecord::Stage::waiting) records_.waited(now - loan.since);
    loan.since = now;
    loan.stage = LoanRecord::Stage::holding;
    loan.member = &crew_.at(grant.worker);
    if (loan.member->holders.empty()) loan.member->lent_at = now;
    loan.member->holders.push_back(grant.ticket);
    if (const worker::Worker& worker = *loan.member->worker; loan.use == pool::Use::connection) {
        slow_calls_.begin(grant.ticket, worker.pid(), worker.settings().slow_call);
    }
    loan.borrower->on_grant();
}

void RunningPool::take(const pool::Refuse& refuse) {
    const auto loan = loans_.extract(refuse.ticket);
    if (!loan) return;
    const Failure failure = explain_refusal(refuse.refusal, name(), pool_.rules(), records_);
    records_.count(failure.code);
    loan.mapped().borrower->on_refusal(failure);
}

// ---- Holding

Outcome RunningPool::send(pool::Ticket ticket, worker::Request request) {
    LoanRecord& loan = loans_.at(ticket);
    Member& member = *loan.member;
    // A reload may have changed the framing since the request was first checked.
    if (auto fits = check_request(member.worker->settings(), request.bytes); !fits) return fits;
    const Time now = loan.use == pool::Use::lease ? io::now() : loan.since;
    if (const Duration slow = member.worker->settings().slow_call; slow < forever) {
        slow_calls_.begin(ticket, member.worker->pid(), slow, request.id);
        slow_calls_.describe(ticket, request.bytes);
    }
    loan.sent_at = now;
    loan.call = member.stdio->send(owner_of(ticket), std::move(request), now);
    return {};
}

void RunningPool::hurry(pool::Ticket ticket) {
    if (const LoanRecord* loan = calling(ticket)) loan->member->stdio->hurry();
}

void RunningPool::pause_parts(pool::Ticket ticket, bool paused) {
    if (const LoanRecord* loan = calling(ticket)) loan->member->stdio->pause(loan->call, paused);
}

void RunningPool::note_reply(pool::Ticket ticket) {
    Member& member = *loans_.at(ticket).member;
    if (member.worker->has_replied()) return;
    member.worker->note_reply();
    pool_.replied(io::now(), member.id);
    act();
}

void RunningPool::give_up(pool::Ticket ticket, Reason reason) {
    const pool::WorkerId id = release_worker(ticket, loans_.at(ticket)).id;
    pool_.give_up(io::now(), id, ticket, reason);
    act();
}

void RunningPool::checkin(pool::Ticket ticket) {
    Member& member = release_worker(ticket, loans_.extract(ticket).mapped());
    const Time now = replied_at_ ? *replied_at_ : io::now();
    // A batch is weighed once, at its end. A shared worker may never have none.
    const config::PoolSettings& settings = member.worker->settings();
    if (settings.rules.traits.max_memory > 0 &&
        (member.holders.empty() || settings.rules.traits.shared())) {
        pool_.weighed(now, member.id, gauge_.estimate(member.worker->pid()));
    }
    pool_.checkin(now, member.id, ticket);
    note_if_deserted(member);
    act();
}

void RunningPool::abandon(pool::Ticket ticket) {
    LoanRecord& loan = loans_.at(ticket);
    loan.borrower = nullptr;
    ++loan.member->abandoned_calls;
    loan.member->stdio->abandon(loan.call);
    note_if_deserted(*loan.member);
    act();
}

void RunningPool::note_if_deserted(Member& member) {
    if (member.abandoned_calls == 0 || member.abandoned_calls < member.holders.size()) return;
    if (member.stdio->cancels()) pool_.deserted(io::now(), member.id);
}

Member& RunningPool::release_worker(pool::Ticket ticket, LoanRecord& loan) {
    Member& member = *std::exchange(loan.member, nullptr);
    loan.stage = LoanRecord::Stage::stranded;
    // A shared worker goes on, and its answer is for nobody.
    if (loan.call != 0) member.stdio->abandon(std::exchange(loan.call, 0));
    const auto place = member.holders.back() == ticket ? member.holders.end() - 1
                                                       : std::ranges::find(member.holders, ticket);
    member.holders.erase(place);
    slow_calls_.end(ticket);
    if (loan.use == pool::Use::connection) records_.relayed(io::now() - loan.since);
    if (loan.borrower == nullptr) --member.abandoned_calls;
    return member;
}

// ---- What the worker does

void RunningPool::on_part(pool::Ticket ticket, std::string part) {
    const LoanRecord* loan = calling(ticket);
    if (loan != nullptr && loan->borrower != nullptr) loan->borrower->on_part(std::move(part));
}

void RunningPool::on_answer(Member& member, pool::Ticket ticket, worker::Answer answer) {
    const Time now = io::now();
    hints_.output_came();
    const bool first = member.stdio != nullptr && !std::exchange(member.has_replied, true);
    if (first) pool_.replied(now, member.id);
    if (ticket == pool::Ticket{}) pool_.tended(now, member.id);
    LoanRecord* loan = calling(ticket);
    if (loan == nullptr) return act();

    loan->call = 0;
    slow_calls_.end(ticket);
    records_.called(now - loan->sent_at);
    // A call that was cancelled may well end in an error.
    const bool counts = loan->borrower != nullptr || !(loan->given_up || member.stdio->cancels());
    if (!answer && counts) records_.count(answer.problem().code);
    replied_at_ = now;
    loan->borrower != nullptr ? loan->borrower->on_answer(std::move(answer)) : checkin(ticket);
    replied_at_.reset();
    if (first) act();
}

void RunningPool::on_given_up(pool::Ticket ticket, const Failure& failure) {
    LoanRecord* loan = calling(ticket);
    if (loan == nullptr || loan->borrower == nullptr) return;
    loan->given_up = true;
    records_.count(failure.code);
    loan->borrower->on_given_up(failure);
}

// The call gives up its place, so that the worker can retire once the others are done.
void RunningPool::on_stuck(Member& member, pool::Ticket ticket) {
    pool_.doubt(io::now(), member.id, Reason::drain_timeout);
    const LoanRecord* loan = calling(ticket);
    if (loan == nullptr) return act();
    records_.called(io::now() - loan->sent_at);
    checkin(ticket);
}

void RunningPool::take(const pool::Evict& evict) {
    if (!holds(evict.ticket)) return;
    LoanRecord& loan = loans_.at(evict.ticket);
    const worker::Worker& worker = *release_worker(evict.ticket, loan).worker;
    const worker::Fault fault{Reason::lease_timeout,
                              explain_retirement(Reason::lease_timeout, worker.settings(), true)};
    tell_loss(evict.ticket, {fault.reason, fault.detail, explain_loss(worker.pid(), fault)});
}

// The borrower may have abandoned the loan.
void RunningPool::tell_loss(pool::Ticket ticket, Loss loss) {
    Borrower* borrower = loans_.at(ticket).borrower;
    borrower != nullptr ? borrower->on_loss(std::move(loss)) : close_loan(ticket);
}

void RunningPool::tell_holders(Member& member, worker::Fault& fault) {
    Failure failure = explain_loss(member.worker->pid(), fault);
    if (member.holders.size() > fault.unread.size() + 1) failure.cause = Cause::batch;
    std::unordered_map<worker::Owner, worker::Request> unread;
    for (auto& [owner, request] : fault.unread) unread.emplace(owner, std::move(request));
    // If it was shared, there is no telling whose connection is the one that was not accepted.
    const bool unaccepted =
        fault.connection_unaccepted && !member.worker->settings().rules.traits.shared();
    // Last first, since each that retries goes to the front of the queue.
    while (!member.holders.empty()) {
        const pool::Ticket ticket = member.holders.back();
        LoanRecord& loan = loans_.at(ticket);
        auto request = unread.extract(owner_of(ticket));
        if (loan.call != 0 && !request) {
            records_.called(io::now() - loan.sent_at);
            if (!loan.given_up) records_.count(failure.code);
        }
        release_worker(ticket, loan);
        tell_loss(ticket, {fault.reason, fault.detail, failure,
                           request ? std::optional(std::move(request.mapped())) : std::nullopt,
                           unaccepted});
    }
}

// ---- Questions

bool RunningPool::waits(pool::Ticket ticket) const {
    const auto found = loans_.find(ticket);
    return found != loans_.end() && (found->second.stage == LoanRecord::Stage::waiting ||
                                     found->second.stage == LoanRecord::Stage::waiting_again);
}

bool RunningPool::holds(pool::Ticket ticket) const {
    const auto found = loans_.find(ticket);
    return found != loans_.end() && found->second.stage == LoanRecord::Stage::holding;
}

// Nothing, unless a worker has its request.
RunningPool::LoanRecord* RunningPool::calling(pool::Ticket ticket) {
    const auto found = loans_.find(ticket);
    return found != loans_.end() && found->second.call != 0 ? &found->second : nullptr;
}

bool RunningPool::is_spent(pool::Ticket ticket) const {
    return pool_.roster().at(loans_.at(ticket).member->id).spent();
}

worker::Worker& RunningPool::worker_of(pool::Ticket ticket) const {
    return *loans_.at(ticket).member->worker;
}

}  // namespace procpool::lending
