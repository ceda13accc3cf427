#include "lending/call.hpp"

namespace procpool::lending {

Call::Call(std::shared_ptr<RunningPool> pool, Account& account, std::string request,
           CallOptions options, CallSink& sink)
    : account_(account),
      parcel_(account, std::move(request), std::move(options.about)),
      checkout_(options.checkout),
      timeout_(options.timeout),
      sink_(sink),
      loan_(std::move(pool), *this) {
    checkout_.bytes = parcel_.request().size();
    checkout_.timed = timeout_.has_value();
    checkout_.may_split = loan_.pool().settings().framing.may_split(parcel_.request());
}

Call::~Call() {
    if (ended_) return;
    loan_.pool().records().caller_left(parcel_.trace());
    if (loan_.holding()) loan_.abandon();
}

void Call::start() {
    if (const auto fits = parcel_.check(loan_.pool().settings()); !fits) {
        return on_refusal({Code::bad_request, fits.problem().message});
    }
    loan_.checkout(checkout_);
}

void Call::withdraw(const Failure& failure) {
    if (!loan_.waiting()) return;
    loan_.pool().records().count(failure.code);
    on_refusal(failure);
}

void Call::give_up(const Failure& failure) {
    if (!ended_) loan_.holding() ? on_given_up(failure) : withdraw(failure);
}

void Call::on_grant() {
    const bool streams = checkout_.use == pool::Use::stream;
    const Outcome sent = parcel_.send(loan_, {{}, timeout_, streams});
    if (sent) return sink_.on_running(true);
    loan_.checkin();
    fail({Code::bad_request, sent.problem().message});
}

void Call::on_refusal(const Failure& failure) {
    loan_.close();
    fail(failure);
}

void Call::on_answer(worker::Answer&& answer) {
    // The worker first: its next request should be on its way before this reply is.
    loan_.checkin();
    if (!answer) return fail(answer.problem());
    end();
    loan_.pool().records().replied(parcel_.trace());
    sink_.on_reply(std::move(*answer));
}

void Call::on_given_up(const Failure& failure) {
    loan_.abandon();
    fail(failure);
}

void Call::on_loss(Loss loss) {
    if (!loss.unread_request) return on_refusal(loss.failure);
    parcel_.take_back(account_, std::move(loss.unread_request->bytes));
    sink_.on_running(false);
    loan_.retry();
}

void Call::fail(const Failure& failure) {
    end();
    loan_.pool().records().failed(parcel_.trace(), failure);
    sink_.on_failure(failure);
}

// The call may live on until all replies before it are out, but its request must not.
void Call::end() {
    ended_ = true;
    parcel_.clear();
}

}  // namespace procpool::lending
