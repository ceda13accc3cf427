// A connection's socket and time limits. Its requests are in connection_requests.cpp.

#include "http/connection.hpp"

#include <sys/socket.h>

#include "http/door.hpp"
#include "http/problems.hpp"

namespace procpool::http {

Connection::Connection(Door& door, Fd socket)
    : door_(door),
      edges_(door.context().edges, [this](io::Edge edge) { on_edge(edge); }),
      socket_(door.context().loop, [this](io::Readiness readiness) { on_ready(readiness); }),
      settle_(door.context().loop, [this] { settle(); }),
      resume_(door.context().loop,
              [this] {
                  take({});
                  settle_.schedule();
              }),
      timer_(door.context().loop, [this] { on_timer(); }),
      account_(door.context().budget, [this] { shed(); }),
      input_charge_(account_, idle_charge),
      outbox_(account_) {
    socket_.open(std::move(socket));
    settle_.schedule();
}

void Connection::on_ready(io::Readiness readiness) {
    if (readiness.read) read();
    // Now, since very many connections may be read before this turn ends.
    door_.context().budget.enforce();
    settle_.schedule();
}

void Connection::on_edge(io::Edge edge) {
    if (edge.hung_up) return close();
    if (!edge.input_ended || input_ != Input::open) return;
    input_ = Input::finished;
    settle_.schedule();
}

void Connection::read() {
    const io::Chunk chunk(socket_.fd());
    if (chunk.error != 0) return close();
    if (chunk.ended) input_ = Input::ended;
    if (chunk.count == 0 || stage_ == Stage::closing) return;
    account_.note_progress();
    time_limit_.note_progress(Awaited::body, chunk.count, account_.last_progress());
    take(chunk.bytes());
}

void Connection::write() {
    const io::Transfer transfer = outbox_.write(socket_.fd());
    if (transfer.ended) return close();
    if (transfer.count == 0) return;
    account_.note_progress();
    time_limit_.note_progress(Awaited::reading, transfer.count, account_.last_progress());
}

// Once in a turn, when no callback of the call is running. Any step may close the connection.
void Connection::settle() {
    door_.context().budget.enforce();
    if (stage_ == Stage::responding) {
        call_.reset();
        result_.reset();
    }
    if (stage_ == Stage::calling && input_ != Input::open) ask_if_client_left();
    if (stage_ != Stage::calling) comment_due_ = forever;
    if (comment_due_ < forever && io::now() >= comment_due_) break_silence();
    write();
    if (stage_ == Stage::calling && call_) call_->pause(outbox_.size() > stream_backlog);
    if (stage_ == Stage::responding && outbox_.empty()) end_response();
    if (input_ == Input::ended && !sent_ahead_) end_input();
    if (stage_ == Stage::closed) return;

    recharge();
    set_time_limit();
    socket_.want({.read = wants_input(), .write = !outbox_.empty()});
    if (!wants_input() && !edges_.following() && !edges_.follow_input(socket_.fd())) close();
}

void Connection::end_response() {
    time_limit_.clear();
    asked_if_left_ = false;
    door_.list(*this, true);
    if (manner_.keep_alive) {
        stage_ = Stage::receiving;
        manner_ = {};
        if (sent_ahead_) resume_.schedule_next_turn();
        return;
    }
    // Closing with input unread would reset the connection, and that can destroy the response.
    stage_ = Stage::closing;
    ::shutdown(socket_.fd(), SHUT_WR);
    unparsed_.clear();
    sent_ahead_ = false;
}

void Connection::end_input() {
    if (stage_ != Stage::receiving && stage_ != Stage::closing) return;
    const bool unanswered = call_ || reader_.stage() == RequestReader::Stage::head;
    if (stage_ == Stage::closing || !unanswered) return close();
    refuse(bad_request(400, "the input ended in the middle of the request"));
}

// Over TCP, a client that has left looks like one that has only finished sending, until something
// is written to it. Then its machine resets the connection.
void Connection::ask_if_client_left() {
    if (std::exchange(asked_if_left_, true) || !outbox_.empty()) return;
    if (outbox_.in_chunks())
        return;  // Any byte would be part of the body. The next part will tell.
    if (outbox_.in_stream()) return outbox_.add_comment(manner_);
    if (outbox_.write_ahead(socket_.fd()).ended) close();
}

// While the call waits for a worker, it may yet be refused with a status.
void Connection::break_silence() {
    comment_due_ = io::now() + longest_silence;
    if (!outbox_.empty() || !call_->begin_events()) return;
    if (manner_.http_1_0) manner_.keep_alive = false;
    outbox_.add_comment(manner_);
}

// ---- Time limits

Awaited Connection::awaited() const {
    if (stage_ == Stage::closing) return Awaited::close;
    if (stage_ != Stage::receiving) return outbox_.empty() ? Awaited::nothing : Awaited::reading;
    if (sent_ahead_) return Awaited::nothing;
    if (reader_.stage() == RequestReader::Stage::between) return Awaited::request;
    return reader_.stage() == RequestReader::Stage::head ? Awaited::head : Awaited::body;
}

void Connection::set_time_limit() {
    time_limit_.await(awaited(), door_.context().loop.turn_began(), door_.settings().timeout);
    // Ringing early does no harm, and saves setting the timer for each request.
    const Time due = std::min(time_limit_.due(), comment_due_);
    if (due < timer_.due()) timer_.set(due);
}

void Connection::on_timer() {
    // The client is not to blame if it was this process that stood still.
    if (io::now() >= time_limit_.due() && wants_input()) read();
    settle();
    if (stage_ == Stage::closed || io::now() < time_limit_.due()) return;
    if (time_limit_.awaited() == Awaited::head) {
        return refuse(bad_request(408, "the head came too slowly"));
    }
    if (time_limit_.awaited() != Awaited::body || !call_) return close();
    refuse(bad_request(408, "the body came too slowly for --http-timeout"));
}

// ---- The end

bool Connection::delivering() const {
    if (stage_ == Stage::responding && (call_ || result_))
        return true;  // No write has been tried yet.
    return !outbox_.empty() && account_.last_progress() > io::now() - 1s;
}

void Connection::dismiss(const Failure& failure) {
    // A body that is being skipped belongs to a request that has had its response.
    const bool skipping = reader_.stage() == RequestReader::Stage::body && !call_;
    if (stage_ == Stage::receiving && !skipping) refuse(word(failure, {}));
    write();
    if (stage_ != Stage::closed) io::discard_input(socket_.fd());
    close();
}

void Connection::close() {
    if (std::exchange(stage_, Stage::closed) == Stage::closed) return;
    socket_.close();
    timer_.cancel();
    resume_.cancel();
    call_.reset();
    result_.reset();
    metrics_ = {};
    reader_.take_body();
    unparsed_.clear();
    outbox_.clear();
    recharge();
    door_.remove(*this);
}

}  // namespace procpool::http
