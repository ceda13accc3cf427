#pragma once

#include <deque>
#include <limits>
#include <utility>

#include "base/time.hpp"
#include "base/units.hpp"
#include "cli/map/job.hpp"

namespace procpool::cli {

// Decides which job is sent next, and what follows an error. It has no socket and reads no clock.
//
// A job is unsent, in flight or finished. A refused job did not run, so it is sent again for free.
// A job that may have run is sent again only as often as --retries allows.
class JobQueue {
public:
    // Once each worker has a job, no more are wanted while the requests take this much memory.
    static constexpr std::size_t most_request_bytes = 16 * mebibyte;
    static constexpr std::size_t every_line = std::numeric_limits<std::size_t>::max();
    static constexpr Duration pause_after_refusal = 100ms;
    // Longer than a pool's longest back-off, so that one bad moment does not fail the whole input.
    static constexpr Duration patience_with_pool = 5s;
    // A smaller request fits in the least --max-buffered, so there will be room for it in the end.
    static constexpr std::size_t large_request = 128 * kibibyte;

    struct Rules {
        std::size_t places = 1;  // For jobs that are unsent or in flight.
        std::size_t workers = 1;
        std::size_t batch = 1;
        std::size_t retries = 0;
        bool private_pool = false;  // Its program may be unable to start at all.
    };

    explicit JobQueue(Rules rules) : rules_(rules), program_is_untried_(rules.private_pool) {}

    // ---- For the side that reads the input and prints the outcomes

    [[nodiscard]] std::size_t places() const { return rules_.places; }
    [[nodiscard]] bool wants_jobs() const;
    void submit(JobPointer job);
    // Holds back the jobs after this line, and asks for those that wait at the supervisor.
    void send_up_to(std::size_t line);
    // Drops the jobs that have no worker yet. Running jobs go on to their end.
    void stop();
    // A job that has a reply or its last error, or null.
    JobPointer take_finished();
    [[nodiscard]] bool idle() const { return unsent_.empty() && in_flight_ == 0; }
    // Why no more jobs can be run.
    [[nodiscard]] const std::optional<Error>& fatal_error() const { return fatal_error_; }

    // ---- For the side that sends

    [[nodiscard]] bool may_send(Clock::time_point now) const;
    // Only if `may_send`. The job is in flight until it is given to `replied` or `failed`.
    JobPointer take_to_send();
    void replied(JobPointer job, std::string reply);
    void failed(JobPointer job, const Error& error, Clock::time_point now);
    // Fails the unsent jobs, and stops.
    void give_up(const Error& error);
    // True once for each time that the jobs which wait at the supervisor should be withdrawn.
    bool take_withdrawal() { return std::exchange(wants_withdrawal_, false); }
    [[nodiscard]] bool paused(Clock::time_point now) const { return now < paused_until_; }
    [[nodiscard]] bool stopped() const { return stopped_; }
    [[nodiscard]] bool has_unsent() const { return !unsent_.empty(); }

private:
    bool refused_for_too_long(Job& job, const Error& refusal, Clock::time_point now);
    void send_again(JobPointer job);
    void finish(JobPointer job);

    Rules rules_;
    std::deque<JobPointer> unsent_;  // In the order of their lines.
    std::size_t in_flight_ = 0;
    std::size_t batch_limit_ = 0;  // All jobs in flight have the same one.
    std::size_t request_bytes_ = 0;
    std::deque<JobPointer> finished_;

    std::size_t last_line_to_send_ = every_line;
    bool wants_withdrawal_ = false;
    bool stopped_ = false;
    bool program_is_untried_;
    Clock::time_point paused_until_{};
    std::optional<Clock::time_point> unavailable_since_;
    std::optional<Error> fatal_error_;
};

}  // namespace procpool::cli
