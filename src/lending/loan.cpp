#include "lending/loan.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/units.hpp"
#include "lending/explain.hpp"

namespace procpool::lending {

using pool::Pool;

Loan::Loan(std::shared_ptr<RunningPool> pool, Borrower& borrower)
    : keeps_pool_(std::move(pool)),
      pool_(*keeps_pool_),
      borrower_(&borrower),
      ticket_(static_cast<pool::Ticket>(++pool_.last_ticket_)) {}

Loan::Loan(Loan& other, Borrower* borrower)
    : keeps_pool_(borrower != nullptr ? other.keeps_pool_ : nullptr),
      pool_(other.pool_),
      borrower_(borrower),
      ticket_(other.ticket_),
      stage_(std::exchange(other.stage_, Stage::closed)),
      client_(other.client_),
      use_(other.use_),
      since_(other.since_),
      member_(std::exchange(other.member_, nullptr)),
      call_(std::move(other.call_)),
      failure_counted_(other.failure_counted_) {
    *std::ranges::find(member_->holders, &other) = this;
    if (call_) call_->listener = this;
    if (const auto timer = std::move(other.slow_); timer && timer->pending()) watch_for_slowness();
}

Trace Loan::trace() const {
    if (call_) return call_->trace;
    return borrower_ != nullptr ? borrower_->trace() : Trace();
}

// ---- Waiting

void Loan::checkout(const pool::Checkout& checkout) {
    stage_ = Stage::waiting;
    client_ = checkout.client;
    use_ = checkout.use;
    since_ = io::now();
    pool_.waiters_.emplace(ticket_, this);
    pool_.state_.checkout(since_, ticket_, checkout);
    pool_.act();
}

void Loan::urge() {
    if (waiting()) pool_.report(&Pool::urge, ticket_, client_);
}

void Loan::withdraw(const Failure& failure) {
    if (call_ && (call_->ahead || !running())) {
        withdrawal_ = std::make_unique<Failure>(failure);
        return member_->stdio->recall();
    }
    if (!waiting()) return;
    close();
    on_refusal(failure);
}

void Loan::retry() {
    stage_ = Stage::waiting;
    retried_ = true;
    if (withdrawn()) return withdraw(*withdrawal_);
    pool_.waiters_.emplace(ticket_, this);
    pool_.report(&Pool::retry, ticket_);
}

void Loan::wait_again() {
    const auto call = std::exchange(call_, nullptr);
    call->listener = nullptr;
    release_worker();
    stage_ = Stage::waiting;
    retried_ = true;
    since_ = call->trace.asked;
    pool_.waiters_.emplace(ticket_, this);
    borrower_->on_handed_back();
}

void Loan::on_refusal(const Failure& failure) {
    stage_ = Stage::closed;
    pool_.records().count(failure.code);
    borrower_->on_refusal(failure);
}

void Loan::on_grant(Member& member) {
    const Time now = pool_.state().now();
    if (!retried_) pool_.records().waited(now - since_);
    since_ = now;
    stage_ = Stage::holding;
    member_ = &member;
    if (member.holders.empty()) member.lent_at = now;
    member.holders.push_back(this);
    if (use_ == pool::Use::connection) watch_for_slowness();
    borrower_->on_grant();
}

// ---- Holding

Outcome Loan::send(std::shared_ptr<CallRecord> call) {
    if (use_ == pool::Use::lease) call->note_lease();
    if (auto prepared = call->prepare_for(worker()); !prepared) return prepared;
    const Time now = use_ == pool::Use::lease ? io::now() : since_;
    call->trace.sent = now;
    call->trace.pid = worker().pid();
    call->listener = this;
    call_ = call;
    failure_counted_ = false;
    watch_for_slowness();
    member_->stdio->send(std::move(call), now);
    return {};
}

void Loan::watch_for_slowness() {
    const Duration limit = worker().settings().slow_call;
    if (limit == forever) return;
    slow_ = std::make_unique<io::Timer>(pool_.loop_, [this] { log_as_slow(); });
    slow_->set(since() + limit);
}

// It quotes nothing of a call's request, which may hold secrets.
void Loan::log_as_slow() {
    if (!running()) return;
    const Trace slow = trace();
    std::string what(slow.label.empty() ? "a connection" : slow.label);
    if (call_) what = fmt::format("a request of {} bytes", call_->request.size());
    const std::string limit = format_duration(worker().settings().slow_call);
    pool_.records().slow(worker().pid(), fmt::format("{} has run for {}", what, limit), slow.id);
    worker().log_stack(slow.id);
}

void Loan::hurry() {
    if (call_) member_->stdio->hurry();
}

void Loan::cancel() { member_->stdio->abandon(*call_); }

void Loan::pause_parts(bool paused) {
    if (call_) member_->stdio->pause(*call_, paused);
}

void Loan::note_reply() {
    worker().note_reply();
    member_->note_reply();
    pool_.act();
}

void Loan::give_up(Reason reason) {
    pool_.report(&Pool::give_up, release_worker().id, ticket_, reason);
}

void Loan::checkin() {
    Member& member = release_worker();
    finish();
    member.weigh_after_use();
    pool_.state_.checkin(io::now(), member.id, ticket_);
    member.note_if_deserted();
    pool_.act();
}

void Loan::abandon() {
    Member& member = *member_;
    member.stdio->abandon(*call_);
    pool_.abandoned_.emplace(ticket_, std::make_unique<Loan>(*this, nullptr));
    ++member.abandoned_calls;
    member.note_if_deserted();
    pool_.act();
}

void Loan::close() {
    if (holding()) give_up(Reason::holder_died);
    if (stage_ == Stage::closed) return;
    pool_.waiters_.erase(ticket_);
    finish();
    pool_.report(&Pool::cancel, ticket_, client_);
}

Member& Loan::release_worker() {
    Member& member = *std::exchange(member_, nullptr);
    stage_ = Stage::stranded;
    slow_.reset();
    // A shared worker goes on, and its answer is for nobody.
    if (const auto call = std::exchange(call_, nullptr)) {
        call->listener = nullptr;
        member.stdio->abandon(*call);
    }
    auto& holders = member.holders;
    holders.erase(holders.back() == this ? holders.end() - 1 : std::ranges::find(holders, this));
    if (use_ == pool::Use::connection) pool_.records().relayed(io::now() - since_);
    if (borrower_ == nullptr) --member.abandoned_calls;
    return member;
}

void Loan::finish() {
    stage_ = Stage::closed;
    if (borrower_ != nullptr) return;
    pool_.closed_loans_.bury(std::move(pool_.abandoned_.extract(ticket_).mapped()));
}

// ---- What the worker does

void Loan::on_begun(Time now) {
    call_->trace.sent = member_->lent_at = now;
    if (slow_) watch_for_slowness();
}

void Loan::on_part(std::string part) {
    if (call_->sink != nullptr) call_->sink->on_part(std::move(part));
}

void Loan::on_answer(worker::Answer answer) {
    member_->note_reply();
    count_call();
    const bool cancelled = std::exchange(call_, nullptr)->abandoned || borrower_ == nullptr;
    slow_.reset();
    // A call that was cancelled may well end in an error.
    const bool expected = cancelled && (failure_counted_ || member_->stdio->cancels());
    if (!answer && !expected) pool_.records().count(answer.problem().code);
    if (!answer) answer = with_sandbox_hint(answer.problem(), worker().settings());
    borrower_ != nullptr ? borrower_->on_answer(std::move(answer)) : checkin();
    if (holding()) pool_.act();
}

void Loan::on_given_up(const Failure& failure) {
    if (borrower_ == nullptr) return;
    failure_counted_ = true;
    pool_.records().count(failure.code);
    borrower_->on_given_up(failure);
}

void Loan::on_dropped() {
    if (borrower_ == nullptr) return checkin();
    call_.reset();
    slow_.reset();
    // A lease, which has failed this call already, and only waits for the worker to be free.
    if (!withdrawn()) return borrower_->on_answer(worker::Reply{});
    checkin();
    borrower_->on_handed_back();
    on_refusal(*withdrawal_);
}

// The call gives up its place, so that the worker can retire once its other calls are done.
void Loan::on_stuck() {
    pool_.state_.doubt(io::now(), member_->id, Reason::drain_timeout);
    count_call();
    const worker::Fault fault{Reason::drain_timeout, "was still busy with a cancelled call"};
    const Failure failure = explain_loss(worker().pid(), fault);
    Borrower* const borrower = borrower_;
    checkin();
    if (borrower != nullptr) borrower->on_loss({fault.reason, fault.detail, failure});
}

void Loan::on_loss(const Loss& loss) {
    if (call_ && !call_->unread) {
        count_call();
        if (!failure_counted_) pool_.records().count(loss.failure.code);
    }
    release_worker();
    borrower_ != nullptr ? borrower_->on_loss(loss) : close();
}

void Loan::count_call() { pool_.records().called(io::now() - call_->trace.sent.value_or(since_)); }

}  // namespace procpool::lending
