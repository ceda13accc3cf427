#include "lending/call.hpp"

#include <algorithm>

namespace procpool::lending {

Call::Call(std::shared_ptr<RunningPool> pool, Account& account, std::string request,
           CallOptions options, CallSink& sink)
    : account_(account),
      checkout_(options.checkout),
      record_(std::make_shared<CallRecord>(account, std::move(request), std::move(options), sink)),
      loan_(std::move(pool), *this) {
    wait_until_ = record_->trace.asked + checkout_.patience.limit;
    checkout_.bytes = record_->request.size();
    checkout_.timed = record_->timeout.has_value();
    checkout_.may_split = loan_.pool().settings().framing.may_split(record_->request);
}

Call::~Call() {
    if (!record_) return;
    record_->sink = nullptr;
    if (!suspended_) loan_.pool().records().caller_left(record_->trace);
    if (loan_.holding()) loan_.abandon();
}

void Call::start() {
    const Outcome fits = record_->check(loan_.pool().settings());
    if (fits) return loan_.checkout(checkout_);
    loan_.close();
    end(Failure::from(Code::bad_request, fits.problem()));
}

void Call::give_up(const Failure& failure) {
    if (record_->trace.sent) return on_given_up(failure);
    suspend();
    loan_.pool().records().count(failure.code);
    end(failure);
}

void Call::proceed() {
    loan_.restart_clock();
    send();
}

void Call::suspend() {
    suspended_ = true;
    loan_.holding() ? loan_.checkin() : loan_.close();
}

void Call::resume(bool pauses) {
    suspended_ = false;
    checkout_.pauses = pauses;
    checkout_.accepted = true;
    auto& [kind, limit] = checkout_.patience;
    if (kind == pool::Patience::Kind::named && limit < forever) {
        limit = std::max(wait_until_ - io::now(), Duration());
    }
    start();
}

void Call::on_refusal(const Failure& failure) {
    suspended_ = record_->sink->puts_up_with(failure);
    if (!suspended_) end(failure);
}

void Call::on_grant() { checkout_.pauses ? record_->sink->on_worker() : send(); }

void Call::send() {
    const Outcome sent = loan_.send(record_);
    if (sent) return record_->sink->on_running(true);
    loan_.checkin();
    end(Failure::from(Code::bad_request, sent.problem()));
}

void Call::on_answer(worker::Answer&& answer) {
    // The worker first: its next request should be on its way before this reply is.
    loan_.checkin();
    end(std::move(answer));
}

void Call::on_given_up(const Failure& failure) {
    loan_.abandon();
    end(failure);
}

void Call::on_loss(const Loss& loss) {
    if (record_->trace.sent && !record_->unread) {
        loan_.close();
        return end(loss.failure);
    }
    on_handed_back();
    if (!suspended_) loan_.retry();
}

void Call::on_handed_back() {
    record_->trace.sent.reset();
    record_->trace.pid = 0;
    record_->charge_to(account_);
    record_->sink->on_running(false);
}

void Call::end(worker::Answer outcome) {
    std::exchange(record_, nullptr)->end(loan_.pool().records(), std::move(outcome));
}

}  // namespace procpool::lending
