#include "server/errand.hpp"

#include "server/connection.hpp"
#include "server/explain.hpp"
#include "server/leases.hpp"
#include "server/running_pool.hpp"

namespace procpool::server {

Errand::Errand(Connection& connection, const ReplyTo& to, std::shared_ptr<RunningPool> pool,
               pool::Use use, pool::Patience patience)
    : Borrower(std::move(pool)), connection_(connection), to_(to), use_(use), patience_(patience) {
    if (patience_.kind == pool::Patience::Kind::named) read_at_ = io::now();
}

void Errand::begin(bool delayed) {
    if (delayed && patience_.kind == pool::Patience::Kind::named) {
        patience_.limit -= io::now() - read_at_;
        if (patience_.limit <= Duration::zero()) {
            return withdraw(explain_refusal(pool::Refusal::timeout, pool().name(), {}, ""));
        }
    }
    begun_ = has_place_ = true;
    connection_.take_place(pool());
    checkout({use_, patience_});
}

void Errand::withdraw(const Error& error) {
    if (std::exchange(begun_, true) && !waiting()) return;
    leave_queue();
    pool().stats().count(error.code());
    on_refusal(error);
}

void Errand::on_grant() {
    free_place();
    use_worker();
}

void Errand::on_refusal(const Error& error) {
    free_place();
    to_.fail(error);
}

void Errand::free_place() {
    if (std::exchange(has_place_, false)) connection_.free_place(pool());
}

Call::Call(Connection& connection, const ReplyTo& to, std::shared_ptr<RunningPool> pool,
           pool::Patience patience, std::string request, std::optional<Duration> timeout)
    : Errand(connection, to, std::move(pool), pool::Use::call, patience),
      request_(std::move(request)),
      timeout_(timeout) {}

Call::~Call() {
    if (holding()) abandon();
}

void Call::use_worker() {
    to().request_was_sent();
    if (const auto sent = send(std::exchange(request_, {}), timeout_); !sent) {
        to().fail({Code::bad_request, sent.problem().message});
        checkin();
    }
}

void Call::on_refusal(const Error& error) {
    // The call lives on until all replies before it are out, but its request no longer counts.
    std::string().swap(request_);
    Errand::on_refusal(error);
}

void Call::on_reply(const Result<std::string>& reply) {
    // The worker first: its next request should be on its way before this reply is.
    checkin();
    reply ? to().text(*reply) : to().fail({Code::failed, reply.problem().message});
}

void Call::on_loss(worker::Fault& fault, const Error& error) {
    if (!fault.untouched) return to().fail(error);
    request_ = std::move(fault.request);
    move_to_another_worker(error);
}

Checkout::Checkout(Connection& connection, const ReplyTo& to, std::shared_ptr<RunningPool> pool,
                   pool::Patience patience, Leases& leases)
    : Errand(connection, to, std::move(pool), pool::Use::lease, patience), leases_(leases) {}

void Checkout::use_worker() {
    const worker::Worker& lent = worker();
    const std::string token = leases_.open(shared_pool(), *this, to().connection);
    to().reply([&](protocol::Writer& out) {
        out.array(3).text(token).integer(lent.pid()).text_or_null(lent.address().text());
    });
}

}  // namespace procpool::server
