#include "lending/call.hpp"

#include "lending/checks.hpp"

namespace procpool::lending {

Call::Call(std::shared_ptr<RunningPool> pool, Account& account, std::string request,
           const CallOptions& options, CallSink& sink)
    : account_(account),
      request_(account, std::move(request)),
      options_(options),
      sink_(sink),
      loan_(std::move(pool), *this) {
    options_.checkout.bytes = request_.bytes().size();
    options_.checkout.timed = options.timeout.has_value();
    options_.checkout.may_split = loan_.pool().settings().framing.may_split(request_.bytes());
}

Call::~Call() {
    if (loan_.holding()) loan_.abandon();
}

void Call::start() {
    if (const auto fits = check_request(loan_.pool().settings(), request_.bytes()); !fits) {
        return on_refusal({Code::bad_request, fits.problem().message});
    }
    loan_.checkout(options_.checkout);
}

void Call::withdraw(const Failure& failure) {
    if (!loan_.waiting()) return;
    loan_.pool().records().count(failure.code);
    on_refusal(failure);
}

void Call::on_grant() {
    const bool streams = options_.checkout.use == pool::Use::stream;
    if (const auto sent =
            loan_.send({request_.release(), options_.timeout, streams, options_.held});
        !sent) {
        loan_.checkin();
        sink_.on_failure({Code::bad_request, sent.problem().message});
    }
}

void Call::on_refusal(const Failure& failure) {
    // The call may live on until all replies before it are out, but its request must not.
    request_.release();
    loan_.close();
    sink_.on_failure(failure);
}

void Call::on_answer(worker::Answer&& answer) {
    // The worker first: its next request should be on its way before this reply is.
    loan_.checkin();
    answer ? sink_.on_reply(std::move(answer->bytes)) : sink_.on_failure(answer.problem());
}

void Call::on_given_up(const Failure& failure) {
    loan_.abandon();
    sink_.on_failure(failure);
}

void Call::on_loss(Loss loss) {
    if (!loss.unread_request) return on_refusal(loss.failure);
    request_ = Payload(account_, std::move(loss.unread_request->bytes));
    loan_.retry();
}

}  // namespace procpool::lending
