#pragma once

#include <deque>
#include <limits>
#include <span>

#include "base/units.hpp"
#include "cli/map/lane.hpp"
#include "cli/map/route.hpp"
#include "procpool/error.hpp"

namespace procpool::cli {

// Runs jobs over the lanes of a route, and connects again when a lane is lost. A request that may
// have run is sent again only as often as --retries allows.
class Dispatcher {
public:
    // It asks for no more jobs with this much in requests, once each worker has one.
    static constexpr std::size_t most_request_bytes = 16 * mebibyte;
    static constexpr std::size_t every_line = std::numeric_limits<std::size_t>::max();

    // Unless it may `queue_ahead`, it sends only what the workers can take at once.
    Dispatcher(Route route, std::size_t retries, bool queue_ahead);

    // How many jobs it may have at once.
    [[nodiscard]] std::size_t places() const { return places_; }
    [[nodiscard]] bool wants_jobs() const;
    void submit(JobPointer job);
    // Holds back the jobs after this line, and takes back those that wait for a worker.
    void send_up_to(std::size_t line);
    // Jobs that have no worker yet are dropped. The others go on to their end.
    void stop();

    // Sends, waits until a lane or one of the `others` is ready, and takes in replies.
    void turn(std::span<pollfd> others, Duration longest_wait);
    // A job that has a reply or its last error, or null.
    JobPointer take_finished();

    [[nodiscard]] bool idle() const { return unsent_.empty() && in_flight_ == 0; }
    // Why it can run no more jobs.
    [[nodiscard]] const std::optional<Error>& fatal_error() const { return fatal_error_; }

private:
    struct LaneState {
        std::optional<Lane> lane{};
        Clock::time_point retry_at{};
        bool unread = false;  // It has more replies than one turn takes.
    };

    void connect(LaneState& state);
    void send();
    [[nodiscard]] bool may_send_next() const;
    void withdraw();
    void receive(LaneState& state);
    void drop(LaneState& state, const Error& cause);
    void take_error(JobPointer job, const Error& error);
    [[nodiscard]] bool is_hopeless(Job& job, const Error& refusal);
    void send_again(JobPointer job);
    void finish(JobPointer job);
    [[nodiscard]] bool connected() const;
    void check_supervisor_is_there();

    Route route_;
    std::size_t retries_;
    std::size_t places_;
    std::vector<LaneState> lanes_;
    std::size_t next_lane_ = 0;
    std::vector<pollfd> polled_;

    std::deque<JobPointer> unsent_;  // In the order of their lines.
    std::size_t in_flight_ = 0;
    std::size_t company_ = 0;  // Of all the jobs in flight.
    std::size_t request_bytes_ = 0;
    std::deque<JobPointer> finished_;

    std::size_t last_line_to_send_ = every_line;
    bool stopped_ = false;
    bool program_is_untried_;
    Clock::time_point now_ = Clock::now();
    Clock::time_point paused_until_{};
    Clock::time_point last_connected_ = now_;
    std::optional<Clock::time_point> unavailable_since_;
    std::optional<Error> fatal_error_;
};

}  // namespace procpool::cli
