#pragma once

#include <span>

#include "cli/map/job_queue.hpp"
#include "cli/map/lane.hpp"
#include "cli/map/route.hpp"

namespace procpool::cli {

// Sends a queue's jobs over the lanes of a route, and gives the queue their replies and errors. It
// connects again when a lane is lost.
class Dispatcher {
public:
    Dispatcher(Route route, JobQueue& jobs);

    // Sends, waits until a lane or one of the `others` is ready, and takes in replies.
    void turn(std::span<pollfd> others, Duration longest_wait);

private:
    struct LaneState {
        std::optional<Lane> lane{};
        Clock::time_point retry_at{};
        bool unread = false;  // It has more replies than one turn takes.
    };

    void connect(LaneState& state);
    void withdraw();
    void send();
    void receive(LaneState& state);
    [[nodiscard]] bool connected() const;
    void check_supervisor_is_there();

    Route route_;
    JobQueue& jobs_;
    std::vector<LaneState> lanes_;
    std::size_t next_lane_ = 0;
    std::vector<pollfd> polled_;
    Clock::time_point now_ = Clock::now();
    Clock::time_point last_connected_ = now_;
};

}  // namespace procpool::cli
