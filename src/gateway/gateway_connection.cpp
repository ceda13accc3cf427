#include "gateway/gateway_connection.hpp"

#include <fmt/format.h>

#include "io/socket.hpp"
#include "lending/explain.hpp"

namespace procpool::gateway {

std::string http_refusal(Code code) {
    return fmt::format(
        "HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\nContent-Type: text/plain\r\n"
        "Content-Length: {}\r\nConnection: close\r\n\r\n{}\n",
        name(code).size() + 1, name(code));
}

GatewayConnection::GatewayConnection(const lending::Context& context, Router& router,
                                     std::string address, Fd client)
    : router_(router),
      address_(std::move(address)),
      accepted_(std::move(client)),
      client_(context.edges, [this](io::Edge edge) { relay_.on_client(edge); }),
      worker_(context.edges, [this](io::Edge edge) { on_worker(edge); }),
      pump_(context.loop, [this] { relay_.pump(); }),
      timer_(context.loop, [this] { relay_.on_timer(); }),
      wait_timer_(context.loop, [this] { on_wait_over(); }) {}

// ---- Before the relay

void GatewayConnection::begin() {
    if (!client_.open({Fd(), std::move(accepted_)})) return relay_.finish();
    const auto pool = router_.pool_at(address_);
    speaks_http_ = pool && pool->settings().gateway_http;
    // Browsers open connections that they may never use.
    if (!speaks_http_ || pool->state().stopping()) return route();
    relay_.await_request(pool->settings().call_timeout);
}

void GatewayConnection::ask_for_worker() {
    trace_ = {.asked = io::now()};
    route();
}

void GatewayConnection::wait_for(Wait what, Duration delay) {
    wait_ = what;
    wait_timer_.set_after(delay);
}

void GatewayConnection::on_wait_over() {
    const Wait what = wait_;
    wait_for(Wait::nothing, forever);
    if (what == Wait::end_of_reuse) return close_idle();
    what == Wait::worker ? connect() : route();
}

// ---- The loan

void GatewayConnection::route() {
    auto pool = router_.pool_at(address_);
    if (!pool) {
        close_idle();
        return router_.is_open(address_) ? wait_for(Wait::pool, 10ms) : relay_.finish();
    }
    if (!std::exchange(counted_, true)) pool->records().connected();
    if (loan_ && &loan_->pool() != pool.get()) close_idle();
    // Staying saves a connection. Choosing anew spreads the clients, as is needed after a reload.
    const bool stays = idle_at() != nullptr && trace_.asked < chosen_at_ + reuse_time;
    if (!stays) chosen_at_ = trace_.asked;
    const pool::Checkout checkout{.use = pool::Use::connection,
                                  .preferred = stays ? idle_at()->id : pool::WorkerId{}};
    lending::Borrower& self = *this;
    loan_.emplace(std::move(pool), self).checkout(checkout);
}

// A reload has given the address to another pool, or is about to, while this client waited.
bool GatewayConnection::address_has_moved() const {
    return router_.is_open(address_) && router_.pool_at(address_).get() != &loan_->pool();
}

void GatewayConnection::on_grant() {
    worker::Worker& lent = loan_->worker();
    if (lent.settings().gateway.text() != address_ && address_has_moved()) {
        loan_->checkin();
        close_idle();
        return wait_for(Wait::pool, {});
    }
    trace_.sent = io::now();
    trace_.pid = lent.pid();
    if (idle_at() == &loan_->member() && worker_.is_quiet()) {
        wake();
        wait_ = Wait::nothing;
        wait_timer_.suspend();
        return relay_.on_grant(lent.settings(), Relay::Link::reused);
    }
    close_idle();
    loan_->member().make_room();
    worker_address_ = lent.address();
    give_up_at_ = io::now() + lent.settings().call_timeout;
    connect();
}

void GatewayConnection::connect() {
    worker::Worker& lent = loan_->worker();
    auto streams = lent.connect();
    if (!streams && lent.may_connect_soon() && io::now() < give_up_at_) {
        return wait_for(Wait::worker, 5ms);
    }
    if (streams && !worker_.open(std::move(*streams))) return relay_.finish();
    relay_.on_grant(lent.settings(), streams ? Relay::Link::fresh : Relay::Link::refused);
}

void GatewayConnection::on_refusal(const Failure& failure) {
    close_idle();
    if (address_has_moved()) return wait_for(Wait::pool, {});
    loan_->pool().records().closed_client(failure);
    relay_.on_refusal(speaks_http_ ? http_refusal(failure.code) : "");
}

void GatewayConnection::on_loss(const lending::Loss& loss) {
    wait_for(Wait::nothing, forever);
    failure_ = loss.failure;
    relay_.on_loss(loss.reason, loss.connection_unaccepted);
}

void GatewayConnection::give_up(Reason reason) {
    const worker::Worker& lent = loan_->worker();
    failure_ = lending::explain_loss(
        lent.pid(), {reason, lending::explain_retirement(reason, lent.settings(), false)});
    loan_->give_up(reason);
}

bool GatewayConnection::worker_listens() { return io::accepts(worker_address_); }

void GatewayConnection::retry() {
    worker_.close();
    failure_.reset();
    loan_->retry();
}

// ---- Between requests

void GatewayConnection::rest(bool reusable) {
    log_request();
    if (reusable && loan_->holding()) {
        rest_at(loan_->member());
        wait_for(Wait::end_of_reuse, reuse_time);
    } else {
        worker_.close();
    }
    loan_->holding() ? loan_->checkin() : loan_->close();
}

void GatewayConnection::on_worker(io::Edge edge) {
    if (idle_at() == nullptr) return relay_.on_worker(edge);
    if (edge.input_ended) close_idle();
}

void GatewayConnection::close_idle() {
    wake();
    worker_.close();
    if (wait_ == Wait::end_of_reuse) wait_for(Wait::nothing, forever);
}

lending::Trace GatewayConnection::trace() const {
    lending::Trace trace = trace_;
    if (const Exchange* exchange = relay_.exchange()) {
        trace.label = exchange->label();
        trace.status = exchange->status();
    }
    return trace;
}

void GatewayConnection::log_request() {
    const lending::Trace request = trace();
    const auto failure = std::exchange(failure_, std::nullopt);
    if (request.label.empty()) return;
    lending::Records& records = loan_->pool().records();
    if (failure && !relay_.exchange()->answered()) return records.failed(request, *failure);
    request.status != 0 ? records.replied(request) : records.caller_left(request);
}

void GatewayConnection::close() {
    log_request();
    client_.close();
    close_idle();
    timer_.cancel();
    wait_for(Wait::nothing, forever);
    if (loan_) loan_->close();
    router_.remove(*this);
}

}  // namespace procpool::gateway
