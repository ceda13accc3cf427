#include "gateway/gateway_connection.hpp"

#include <fmt/format.h>

#include "io/socket.hpp"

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
      client_(context.edges, [this](io::Edge edge) { on_client(edge); }),
      worker_(context.edges, [this](io::Edge edge) { relay_.on_worker(edge); }),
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
    wait_for(Wait::first_byte, pool->settings().call_timeout);
}

void GatewayConnection::on_client(io::Edge edge) {
    relay_.on_client(edge);
    if (wait_ == Wait::first_byte && edge.readable && client_.peek() != FdEndpoint::Next::nothing) {
        on_wait_over();
    }
}

void GatewayConnection::wait_no_longer() {
    if (wait_ == Wait::first_byte) on_wait_over();
}

void GatewayConnection::wait_for(Wait what, Duration delay) {
    wait_ = what;
    wait_timer_.set_after(delay);
}

void GatewayConnection::on_wait_over() {
    const Wait what = wait_;
    wait_for(Wait::nothing, forever);
    if (what == Wait::first_byte && client_.peek() != FdEndpoint::Next::byte)
        return relay_.finish();
    what == Wait::worker ? connect() : route();
}

// ---- The loan

void GatewayConnection::route() {
    auto pool = router_.pool_at(address_);
    if (!pool) return router_.is_open(address_) ? wait_for(Wait::pool, 10ms) : relay_.finish();
    pool->records().connected();
    lending::Borrower& self = *this;
    loan_.emplace(std::move(pool), self).checkout({.use = pool::Use::connection});
}

// A reload has given the address to another pool, or is about to, while this client waited.
bool GatewayConnection::address_has_moved() const {
    return router_.is_open(address_) && router_.pool_at(address_).get() != &loan_->pool();
}

void GatewayConnection::on_grant() {
    worker::Worker& lent = loan_->worker();
    if (lent.settings().gateway.text() != address_ && address_has_moved()) {
        loan_->checkin();
        return wait_for(Wait::pool, {});
    }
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
    relay_.on_grant(lent.settings(), streams.has_value());
}

void GatewayConnection::on_refusal(const Failure& failure) {
    if (address_has_moved()) return wait_for(Wait::pool, {});
    loan_->pool().records().closed_client(failure);
    relay_.on_refusal(speaks_http_ ? http_refusal(failure.code) : "");
}

void GatewayConnection::on_loss(const lending::Loss& loss) {
    wait_for(Wait::nothing, forever);
    relay_.on_loss(loss.reason, loss.connection_unaccepted);
}

bool GatewayConnection::worker_listens() { return io::accepts(worker_address_); }

void GatewayConnection::retry() {
    worker_.close();
    loan_->retry();
}

void GatewayConnection::close() {
    client_.close();
    worker_.close();
    timer_.cancel();
    wait_for(Wait::nothing, forever);
    if (loan_) loan_->close();
    router_.remove(*this);
}

}  // namespace procpool::gateway
