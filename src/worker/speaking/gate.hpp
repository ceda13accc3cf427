#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/time.hpp"
#include "worker/observing/survey.hpp"

namespace procpool::worker {

// Why a loop cannot be seen to finish a reply.
enum class Obstacle { event_loop, other_thread, hidden, relay };

// What the earlier workers of one program have shown.
struct Precedent {
    bool seen_to_finish = false;
    std::optional<Obstacle> obstacle;
};

// The rule for a loop worker: a reply is passed on when the worker has written exactly one, and is
// seen to have finished, which means that the thread that wrote it is blocked in a read of the
// requests. So a stray line fails the call that caused it, and reaches no caller. A loop that shows
// that it can never be seen so is refused. This class has no clock and does no I/O.
//
// When a wait ends in `open`, the owner first takes all that the worker has written. Unless that
// was a fault, it may then pass on the replies that are held, or send the next requests.
class Gate {
public:
    // What output would be, if it came now.
    enum class Output {
        banner,
        reply,
        surplus,  // Every request has a reply, so one of those is not what it seemed.
        stray,    // No reply is due or held.
    };
    enum class Step { open, refuse, look, survey, wait };
    // Where the worker was when the gate opened for its first request.
    enum class Start { in_read, in_poll, unseen };

    // A gate that holds no replies, since they are trusted or have a nonce, only waits for the end
    // of the banner.
    Gate(bool holds_replies, Precedent& precedent) : holds_(holds_replies), precedent_(precedent) {}

    // ---- What passes between us and the worker

    [[nodiscard]] Output output() const { return output_; }
    [[nodiscard]] bool holds_replies() const { return holds_; }
    void on_requests(std::size_t count);
    // `bytes` is all that the worker wrote for it.
    void on_reply(std::size_t bytes);
    void on_release();
    // No request followed at once. Before the next comes, the worker may be killed, and would then
    // take that request with it.
    void on_idle() { just_seen_ = false; }
    // What comes next goes to a gateway's client, which checks no nonce.
    void on_connection() { holds_ = true; }
    // Whether the replies so far may be released, now that the worker has gone.
    [[nodiscard]] bool believes(bool exited_cleanly, std::size_t requests_read) const {
        return exited_cleanly && replies_ == requests_read;
    }

    // ---- Waiting until it waits

    // Whether a request may be sent with no wait.
    [[nodiscard]] bool is_open() const {
        return output_ == Output::stray && (!holds_ || just_seen_);
    }
    // The first step is a look. A first request is kept back for `patience` at most. Any other wait
    // has no end, unless the owner gives it one.
    void begin_wait(Time now, Duration patience);
    Step on_look(Seen seen, Time now);
    Step on_survey(const Survey& survey, Time now);
    // After `wait`, how long until the next look.
    [[nodiscard]] Duration delay(Time now) const;

    [[nodiscard]] Start start() const { return start_; }
    // After `refuse`.
    [[nodiscard]] Obstacle obstacle() const { return obstacle_; }

private:
    struct Waiting {
        Time began{};
        Duration patience{};
        Duration next_survey{};
        Duration last_at_work{};
        Seen last_look = Seen::unknown;
    };

    Step judge_start(const Survey& survey, Duration waited);
    Step judge_finish(const Survey& survey, Duration waited);
    Step judge_writer(const Survey& survey, Duration waited);
    Step refuse(Obstacle obstacle);

    bool holds_;
    Precedent& precedent_;
    Output output_ = Output::banner;
    std::size_t requests_ = 0;
    std::size_t replies_ = 0;

    Start start_ = Start::unseen;
    Obstacle obstacle_{};
    bool just_seen_ = false;  // In a read.
    Waiting wait_;

    // The first reply shows whether the thread that reads is the one that writes.
    bool reader_writes_ = false;
    std::vector<Writes> before_first_request_;
    std::uint64_t first_reply_bytes_ = 0;
};

}  // namespace procpool::worker
