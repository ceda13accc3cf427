#include "server/relay.hpp"

#include <sys/socket.h>

#include <algorithm>

#include "server/running_pool.hpp"

namespace procpool::server {
namespace {

// How long a worker that refused or reset a connection is given to turn out dead.
constexpr Duration time_to_exit = 1s;

// Reads before the rest of the loop has its turn.
constexpr int longest_run = 64;

}  // namespace

Relay::Relay(io::Loop& loop, io::Edges& edges, std::shared_ptr<RunningPool> pool, Fd client,
             std::function<void(Relay&)> finished)
    : Borrower(std::move(pool)),
      finished_(std::move(finished)),
      client_edges_(edges, [this](io::Edge edge) { on_client(edge); }),
      worker_edges_(edges, [this](io::Edge edge) { on_worker(edge); }),
      client_(std::move(client)),
      pump_soon_(loop, [this] { pump(); }),
      timer_(loop, [this] { on_timer(); }) {}

void Relay::begin() {
    if (!client_edges_.follow_input(client_.get())) return finish();
    checkout({.use = pool::Use::connection});
}

// ---- Events

void Relay::on_grant() {
    const config::PoolSettings& settings = worker().settings();
    kind_ = settings.worker_socket;
    binds_ = settings.binds();
    silence_limit_ = settings.call_timeout;
    drain_limit_ = settings.drain_timeout;
    last_traffic_ = io::now();
    timer_.set(last_traffic_ + silence_limit_);

    auto streams = worker().connect();
    if (!streams) return wind_down(time_to_exit);
    streams_ = std::move(*streams);
    if (!worker_edges_.follow_input(streams_.output.get()) ||
        (streams_.input && !worker_edges_.follow_hang_up(streams_.input.get()))) {
        return finish();
    }
    up_.readable = true;  // The request is usually there already.
    pump_soon_.schedule();
}

void Relay::on_refusal(const Error& error) {
    pool().log_gateway_refusal(error);
    finish();
}

void Relay::on_loss(worker::Fault& fault, const Error& error) {
    if (!streams_.output || (fault.untouched && kind_ && replayable_)) return start_over(error);
    const bool exited = fault.reason == Reason::exited || fault.reason == Reason::spent;
    if (!exited && fault.reason != Reason::crashed) return finish();
    if (exited) clean_exit_ = error;
    // What it wrote before it went is still to be delivered.
    deadline_ = forever;
    down_.readable = down_.end_is_due = true;
    pump_soon_.schedule();
}

void Relay::on_client(io::Edge edge) {
    if (!client_) return;
    if (edge.hung_up && waiting()) return finish();
    up_.readable |= edge.readable;
    up_.end_is_due |= edge.input_ended;
    down_.writable |= edge.writable;
    down_.broken |= edge.hung_up;
    pump();
}

void Relay::on_worker(io::Edge edge) {
    down_.readable |= edge.readable;
    down_.end_is_due |= edge.input_ended;
    up_.writable |= edge.writable;
    pump();
}

void Relay::on_timer() {
    pump();
    if (!client_ || waiting()) return;
    const Time due = std::min(deadline_, last_traffic_ + silence_limit_);
    if (io::now() < due) return timer_.set(std::min(due, timer_.due()));
    if (holding() && !streams_.output) {
        retire(Reason::closed_stream);
        return start_over({Code::unavailable, "a worker did not take the connection"});
    }
    if (holding() && down_.ended) {
        kind_ ? checkin() : retire(Reason::spent);
    } else if (holding()) {
        retire(down_.broken ? Reason::drain_timeout : Reason::call_timeout);
    }
    finish();
}

// ---- Bytes

void Relay::pump() {
    if (!client_ || !streams_.output) return;
    int runs = 0;
    for (bool moved = true; moved && client_ && runs < longest_run; ++runs) {
        moved = pump_up();
        moved = pump_down() || moved;
    }
    if (!client_) return;
    if (runs > 1) last_traffic_ = io::now();
    if (runs == longest_run) timer_.set(last_traffic_);

    // Its worker is kept until it closes too, or the next client would wait behind this request.
    if (down_.broken) wind_down(drain_limit_);
    if (down_.ended && !worker_done_) on_worker_done();
    if (!worker_done_ || !down_.unsent.empty()) return;
    if (!holding() && (down_.broken || up_.end_was_passed)) return finish();
    // Not closed yet: the client may have more to send, and over TCP a close with input unread
    // would destroy the end of the reply.
    if (!std::exchange(down_.end_was_passed, true)) ::shutdown(client_.get(), SHUT_WR);
    wind_down(drain_limit_);
}

bool Relay::pump_up() {
    bool moved = deliver(up_, worker_input(), worker_edges_, {});
    if (up_.unsent.empty() && up_.readable && !up_.ended) {
        const io::Chunk chunk(client_.get());
        note_read(up_, chunk);
        down_.broken |= chunk.error != 0;
        replayable_ = replayable_ && replay_.size() + chunk.count <= replay_limit;
        if (replayable_ && kind_) replay_ += chunk.bytes();
        deliver(up_, worker_input(), worker_edges_, chunk.bytes());
        moved = moved || chunk.count > 0;
    }
    if (up_.unsent.empty() && up_.ended && !std::exchange(up_.end_was_passed, true)) {
        kind_ ? static_cast<void>(::shutdown(worker_input(), SHUT_WR)) : streams_.input.close();
    }
    return moved;
}

bool Relay::pump_down() {
    const bool moved = deliver(down_, client_.get(), client_edges_, {});
    if (!down_.unsent.empty() || !down_.readable || down_.ended) return moved;
    const io::Chunk chunk(streams_.output.get());
    note_read(down_, chunk);
    reset_ = chunk.error != 0;
    if (chunk.count == 0) {
        // Something that left a dead worker's group may hold its stdout open.
        down_.ended |= !kind_ && !holding();
        return moved;
    }
    replayable_ = false;
    std::string().swap(replay_);
    deliver(down_, client_.get(), client_edges_, chunk.bytes());
    if (holding()) note_reply();
    return true;
}

// Writes what is unsent, or else `fresh`, and keeps the rest. True if any was written.
bool Relay::deliver(Flow& flow, int sink, io::Edges::Subscription& edges, std::string_view fresh) {
    const std::string_view bytes = fresh.empty() ? flow.unsent.view() : fresh;
    if (bytes.empty()) return false;
    const auto written =
        flow.writable && !flow.broken ? io::write_some(sink, bytes) : io::Transfer{};
    flow.broken |= written.ended;
    const std::size_t gone = flow.broken ? bytes.size() : written.count;
    if (gone < bytes.size()) {
        flow.writable = written.count > 0;
        if (!std::exchange(flow.follows_writes, true)) edges.follow_output_too(sink);
    }
    fresh.empty() ? flow.unsent.consume(gone) : flow.unsent.append(fresh.substr(gone));
    return gone > 0;
}

void Relay::note_read(Flow& flow, const io::Transfer& read) const {
    flow.ended = read.ended;
    // A short read has emptied a socket, which saves asking again. Not so a terminal.
    const bool emptied = read.count < io::Chunk::capacity && !flow.end_is_due && kind_;
    if (read.count == 0 || emptied) flow.readable = false;
}

int Relay::worker_input() const { return kind_ ? streams_.output.get() : streams_.input.get(); }

// ---- Endings

void Relay::on_worker_done() {
    // A server that exits after so many requests resets those in its backlog. If it exits with
    // status 0, having left the request unread and unanswered, another can have it. A listener of
    // ours shows its backlog, so there this need not be inferred.
    if (binds_ && replayable_ && (reset_ || up_.broken)) {
        if (holding()) return wind_down(time_to_exit);
        if (clean_exit_) return start_over(*std::exchange(clean_exit_, std::nullopt));
    }
    worker_done_ = true;
    deadline_ = forever;
    // Under FastCGI the request is over, and php-cgi takes no other until we close.
    if (kind_ == config::WorkerSocket::fastcgi) {
        ::shutdown(streams_.output.get(), SHUT_RDWR);
        up_.broken = true;
    }
    if (kind_ && holding()) checkin();
}

void Relay::start_over(const Error& loss) {
    if (down_.broken) return finish();
    streams_ = {};
    up_ = {.end_is_due = up_.end_is_due, .ended = up_.ended};
    up_.unsent.append(replay_);
    down_ = {.follows_writes = down_.follows_writes};
    reset_ = false;
    deadline_ = forever;
    timer_.cancel();
    move_to_another_worker(loss);
}

void Relay::wind_down(Duration limit) {
    if (deadline_ < forever) return;
    deadline_ = io::now() + limit;
    timer_.set(std::min(deadline_, timer_.due()));
}

void Relay::finish() {
    if (!client_) return;
    client_.close();
    streams_ = {};
    timer_.cancel();
    leave_queue();
    if (holding()) retire(Reason::holder_died);
    finished_(*this);
}

}  // namespace procpool::server
