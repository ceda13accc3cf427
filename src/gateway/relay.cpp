#include "gateway/relay.hpp"

#include <algorithm>
#include <array>

namespace procpool::gateway {
namespace {

// How long a worker that refused or reset a connection is given to turn out dead.
constexpr Duration time_to_exit = 1s;

// Reads before the rest of the loop has its turn.
constexpr int longest_run = 16;

using Buffer = std::array<char, io::Chunk::capacity>;

}  // namespace

// ---- Events

void Relay::await_request(Duration silence_limit) {
    exchange_.emplace();
    phase_ = Phase::between;
    terms_.silence_limit = silence_limit;
    last_traffic_ = around_.now();
    set_timer();
}

void Relay::take_no_more_requests() {
    takes_requests_ = false;
    if (phase_ != Phase::between) return;
    up_.source_changed(true, false);
    look_for_request();
}

void Relay::on_grant(const config::PoolSettings& settings, Link link) {
    terms_ = {settings.worker_socket, settings.binds(), settings.call_timeout,
              settings.drain_timeout};
    hold_ = Hold::held;
    last_traffic_ = around_.now();
    // A stdio worker's input can only end, and that is also the end of a FastCGI request.
    const bool has_requests = terms_.server && terms_.server != config::WorkerSocket::fastcgi;
    if (exchange_ && !has_requests) exchange_->stop_following();
    if (link == Link::refused) {
        phase_ = Phase::refused;
        return wind_down(time_to_exit);
    }
    // What a stdio worker has read cannot be known, nor what a server has that had accepted.
    phase_ = terms_.server && link == Link::fresh ? Phase::unanswered : Phase::answering;
    set_timer();
    if (!exchange_) up_.source_changed(true, false);  // The request is usually there already.
    around_.pump_soon();
}

void Relay::on_refusal(std::string_view farewell) {
    if (farewell.empty()) return finish();
    terms_ = {
        .server = {}, .binds = false, .silence_limit = time_to_exit, .drain_limit = time_to_exit};
    last_traffic_ = around_.now();
    phase_ = Phase::closing;
    exchange_.reset();
    up_.lose_sink();
    down_.replay(farewell);
    down_.end_source();
    wind_down(terms_.drain_limit);
    around_.pump_soon();
}

void Relay::on_loss(Reason reason, bool unaccepted) {
    const bool exited = reason == Reason::exited || reason == Reason::spent;
    hold_ = exited ? Hold::exited_cleanly : Hold::let_go;
    if (phase_ == Phase::waiting || phase_ == Phase::refused ||
        (phase_ == Phase::unanswered && unaccepted) || (phase_ == Phase::in_doubt && exited)) {
        return start_over();
    }
    if (phase_ == Phase::in_doubt || (!exited && reason != Reason::crashed)) return finish();
    // What it wrote before it went is still to be delivered.
    deadline_ = forever;
    down_.source_changed(true, true);
    around_.pump_soon();
}

void Relay::on_client(io::Edge edge) {
    if (edge.hung_up && (phase_ == Phase::waiting || phase_ == Phase::between)) return finish();
    up_.source_changed(edge.readable, edge.input_ended);
    if (edge.writable) down_.sink_has_room();
    if (edge.hung_up) down_.lose_sink();
    pump();
}

void Relay::on_worker(io::Edge edge) {
    down_.source_changed(edge.readable, edge.input_ended);
    if (edge.writable) up_.sink_has_room();
    pump();
}

void Relay::on_timer() {
    pump();
    if (phase_ == Phase::finished || phase_ == Phase::waiting) return;
    if (around_.now() < std::min(deadline_, last_traffic_ + terms_.silence_limit)) {
        return set_timer();
    }
    if (phase_ == Phase::refused) {
        give_up(Reason::closed_stream);
        return start_over();
    }
    if (hold_ == Hold::held && down_.ended()) {
        hold_ = Hold::let_go;
        around_.checkin();
    } else if (hold_ == Hold::held) {
        give_up(down_.sink_gone() ? Reason::drain_timeout : Reason::call_timeout);
    }
    finish();
}

// ---- Bytes

void Relay::look_for_request() {
    if (!up_.holds_back()) {
        Buffer buffer;
        up_.hold_back(up_.take(around_.client(), buffer));
    }
    if (up_.holds_back()) {
        phase_ = Phase::waiting;
        around_.ask_for_worker();
    } else if (up_.ended() || !takes_requests_) {
        finish();
    }
}

void Relay::end_request() {
    hold_ = Hold::let_go;
    around_.rest(!down_.ended() && !up_.complete() && !up_.sink_gone());
    exchange_->begin_next();
    if (down_.sink_gone()) return finish();
    phase_ = Phase::between;
    up_.replay({});
    down_ = {};
    deadline_ = forever;
    if (up_.may_have_more() || !takes_requests_) around_.pump_soon();
}

void Relay::pump() {
    if (phase_ == Phase::between) look_for_request();
    if (!relaying()) return;
    int runs = 0;
    for (bool moved = true; moved && relaying() && runs < longest_run; ++runs) {
        moved = pump_up();
        moved = pump_down() || moved;
    }
    if (!relaying()) return;
    if (runs > 1) last_traffic_ = around_.now();
    if (runs == longest_run) around_.pump_soon();
    const bool over = exchange_ && exchange_->over();
    if (over && phase_ == Phase::answering && !up_.has_unsent() && !down_.has_unsent()) {
        return end_request();
    }

    // Its worker is kept until it closes too, or the next client would wait behind this request.
    if (down_.sink_gone()) wind_down(terms_.drain_limit);
    if (down_.ended() && phase_ != Phase::closing) on_worker_done();
    // The connection has outlived the worker, so something that left its group has accepted it.
    if (hold_ != Hold::held) forgo_replay();
    if (phase_ != Phase::closing || down_.has_unsent()) return;
    if (hold_ != Hold::held && (down_.sink_gone() || up_.complete())) return finish();
    // Not closed yet: the client may have more to send, and over TCP a close with input unread
    // would destroy the end of the reply.
    down_.pass_end(around_.client());
    wind_down(terms_.drain_limit);
}

bool Relay::pump_up() {
    const bool flushed = up_.flush(around_.worker());
    if (up_.holds_back() && exchange_ && exchange_->awaits_response()) return flushed;
    Buffer buffer;
    std::string_view bytes = up_.take(around_.client(), buffer);
    if (exchange_) {
        const std::size_t own = exchange_->follow_request(bytes);
        up_.hold_back(bytes.substr(own));
        bytes = bytes.substr(0, own);
    }
    up_.give(around_.worker(), bytes);
    if (up_.was_reset()) down_.lose_sink();
    if (replay_.size() + bytes.size() > replay_limit) forgo_replay();
    if (phase_ == Phase::unanswered) replay_ += bytes;
    up_.pass_end(around_.worker());
    return flushed || !bytes.empty();
}

bool Relay::pump_down() {
    const bool flushed = down_.flush(around_.client());
    const bool could_read = !down_.has_unsent();
    Buffer buffer;
    const std::string_view bytes = down_.take(around_.worker(), buffer);
    if (bytes.empty()) {
        // Something that left a dead worker's group may hold its stdout open.
        if (could_read && !terms_.server && hold_ != Hold::held) down_.end_source();
        return flushed;
    }
    if (exchange_ && exchange_->follow_response(bytes) < bytes.size()) exchange_->stop_following();
    down_.give(around_.client(), bytes);
    forgo_replay();
    if (hold_ == Hold::held) around_.note_reply();
    return true;
}

// The worker has accepted the connection, or too much has been sent to send it again.
void Relay::forgo_replay() {
    if (phase_ != Phase::unanswered) return;
    phase_ = Phase::answering;
    std::string().swap(replay_);
}

// ---- Endings

void Relay::on_worker_done() {
    // A server that exits after so many requests resets those in its backlog. If it exits with
    // status 0, having left the request unread and unanswered, another can have it. But if its
    // listener is still open, the reset came from something that had accepted. A listener of ours
    // shows its backlog, so there none of this need be inferred.
    if (terms_.binds && phase_ == Phase::unanswered && (down_.was_reset() || up_.sink_gone()) &&
        hold_ != Hold::let_go && !around_.worker_listens()) {
        if (hold_ == Hold::exited_cleanly) return start_over();
        phase_ = Phase::in_doubt;
        return wind_down(time_to_exit);
    }
    forgo_replay();
    if (exchange_) exchange_->stop_following();
    phase_ = Phase::closing;
    deadline_ = forever;
    // Under FastCGI the request is over, and php-cgi takes no other until we close.
    if (terms_.server == config::WorkerSocket::fastcgi) {
        around_.shut_worker();
        up_.lose_sink();
    }
    if (terms_.server && std::exchange(hold_, Hold::let_go) == Hold::held) around_.checkin();
}

void Relay::start_over() {
    if (down_.sink_gone()) return finish();
    phase_ = Phase::waiting;
    up_.replay(replay_);
    down_ = {};
    deadline_ = forever;
    around_.set_timer(forever);
    around_.retry();
}

void Relay::give_up(Reason reason) {
    hold_ = Hold::let_go;
    around_.give_up(reason);
}

void Relay::wind_down(Duration limit) {
    if (deadline_ < forever) return;
    deadline_ = around_.now() + limit;
    set_timer();
}

void Relay::set_timer() {
    around_.set_timer(std::min(deadline_, last_traffic_ + terms_.silence_limit));
}

void Relay::finish() {
    if (std::exchange(phase_, Phase::finished) != Phase::finished) around_.close();
}

}  // namespace procpool::gateway
