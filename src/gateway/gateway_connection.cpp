#include "gateway/gateway_connection.hpp"

#include <sys/socket.h>

#include "io/socket.hpp"

namespace procpool::gateway {

GatewayConnection::GatewayConnection(const lending::Context& context, Router& router,
                                     std::string address, Fd client)
    : router_(router),
      address_(std::move(address)),
      accepted_(std::move(client)),
      client_(context.edges, [this](io::Edge edge) { relay_.on_client(edge); }),
      worker_(context.edges, [this](io::Edge edge) { relay_.on_worker(edge); }),
      pump_(context.loop, [this] { relay_.pump(); }),
      timer_(context.loop, [this] { relay_.on_timer(); }),
      reroute_(context.loop, [this] { route(); }) {}

void GatewayConnection::begin() {
    client_.open({Fd(), std::move(accepted_)}) ? route() : relay_.finish();
}

// ---- The loan

void GatewayConnection::route() {
    auto pool = router_.pool_at(address_);
    if (!pool) return router_.is_open(address_) ? reroute_.set_after(10ms) : relay_.finish();
    pool->records().connected();
    lending::Borrower& self = *this;
    loan_.emplace(std::move(pool), self).checkout({.use = pool::Use::connection});
}

// A reload has given it to another pool, or is about to, while this client waited.
bool GatewayConnection::address_has_moved() const {
    return router_.is_open(address_) && router_.pool_at(address_).get() != &loan_->pool();
}

void GatewayConnection::on_grant() {
    worker::Worker& lent = loan_->worker();
    if (lent.settings().gateway.text() != address_ && address_has_moved()) {
        loan_->checkin();
        return reroute_.set_after({});
    }
    worker_address_ = lent.address();
    auto streams = lent.connect();
    if (streams && !worker_.open(std::move(*streams))) return relay_.finish();
    relay_.on_grant(lent.settings(), streams.has_value());
}

void GatewayConnection::on_refusal(const Error& error) {
    if (address_has_moved()) return reroute_.set_after({});
    loan_->pool().records().closed_client(error);
    relay_.finish();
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
    reroute_.cancel();
    if (loan_) loan_->close();
    router_.remove(*this);
}

// ---- The descriptors

bool GatewayConnection::Streams::open(worker::Streams streams) {
    streams_ = std::move(streams);
    kind_ = streams_.input ? Kind::pipes : Kind::socket;
    follows_writes_ = false;
    return edges_.follow_input(streams_.output.get()) &&
           (!streams_.input || edges_.follow_hang_up(streams_.input.get()));
}

io::Transfer GatewayConnection::Streams::read(std::span<char> buffer) {
    return io::Transfer::from(::read(streams_.output.get(), buffer.data(), buffer.size()));
}

io::Transfer GatewayConnection::Streams::write(std::string_view bytes) {
    const int fd = (kind_ == Kind::socket ? streams_.output : streams_.input).get();
    const io::Transfer written = io::write_some(fd, bytes);
    if (written.count < bytes.size() && !written.ended && !std::exchange(follows_writes_, true)) {
        edges_.follow_output_too(fd);
    }
    return written;
}

void GatewayConnection::Streams::end_writing() {
    if (kind_ == Kind::pipes) return streams_.input.close();
    ::shutdown(streams_.output.get(), SHUT_WR);
}

void GatewayConnection::Streams::shut() { ::shutdown(streams_.output.get(), SHUT_RDWR); }

}  // namespace procpool::gateway
