#pragma once

#include <poll.h>

#include <chrono>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "base/units.hpp"
#include "procpool/connection.hpp"
#include "procpool/error.hpp"

namespace procpool::cli {

// One request of `map`, and in the end its reply or error.
struct Job {
    std::size_t line = 0;
    std::size_t input_offset = 0;
    std::string request;
    bool done = false;
    std::string reply{};
    std::string error{};
};

// Runs jobs over a set of connections. It sends a request again only when it is certain that no
// worker saw it, and makes a connection again when it is lost.
class Dispatcher {
public:
    // With this much held up behind a slow job, no later job is sent.
    static constexpr std::size_t most_reply_bytes = 64 * mebibyte;

    // `count` connections with one call on each, which a balancer can spread over supervisors.
    Dispatcher(std::string socket, std::string pool, std::size_t count);
    // The one connection to a private supervisor, with a deep pipeline.
    Dispatcher(Connection connection, std::string pool);

    // The job must stay where it is until it is done.
    void submit(Job& job) { unsent_.push_back(&job); }
    // Its reply has been printed, and no longer counts against `most_reply_bytes`.
    void release(const Job& job);
    // Sends, waits for something to happen, and takes in replies. True if `input`, which may be -1,
    // is readable.
    bool turn(int input, bool wake_often);

    // Why it can run no more jobs.
    [[nodiscard]] const std::optional<Error>& defeat() const { return defeat_; }

private:
    using Clock = std::chrono::steady_clock;

    struct Lane {
        std::optional<Connection> connection{};
        bool greeted = false;  // Behind a balancer, a connection alone shows nothing.
        std::deque<Job*> sent{};
        Clock::time_point retry_at{};
    };

    void connect(Lane& lane);
    void send(Lane& lane);
    void receive(Lane& lane);
    void take_reply(Lane& lane, Value reply);
    void drop(Lane& lane, const Error& cause);
    void check_for_defeat();

    std::string socket_;  // Empty if connections cannot be made again.
    std::string pool_;
    std::size_t depth_;
    std::vector<Lane> lanes_;
    std::vector<pollfd> polled_;
    std::deque<Job*> unsent_;
    bool program_is_untried_ = false;
    std::size_t reply_bytes_ = 0;
    std::size_t next_to_print_ = 1;

    Clock::time_point now_ = Clock::now();
    Clock::time_point paused_until_{};
    Clock::time_point last_connected_ = now_;
    std::optional<Clock::time_point> unavailable_since_;
    std::optional<Error> defeat_;
};

}  // namespace procpool::cli
