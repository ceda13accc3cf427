#pragma once

#include <deque>

#include "cli/map/failures.hpp"
#include "cli/map/job.hpp"
#include "cli/map/plan.hpp"
#include "cli/map/progress_bar.hpp"
#include "cli/map/stdout_queue.hpp"

namespace procpool::cli {

// Turns finished jobs into lines of stdout, in the order of the input unless told otherwise, and
// names the failures on stderr.
class Printer : Pinned {
public:
    Printer(const Plan& plan, ProgressBar& bar);

    void take(JobPointer job);
    // For a run that ends early. A line without an outcome gets an empty line if a later one has
    // an outcome, so that each reply keeps its place.
    void give_up_waiting();
    void write(Duration patience = {});

    // The next line to be printed, and the size of the finished lines that wait behind it.
    [[nodiscard]] std::size_t next_line() const { return printed_ + 1; }
    [[nodiscard]] std::size_t waiting_bytes() const { return waiting_bytes_; }
    [[nodiscard]] const StdoutQueue& queue() const { return queue_; }
    [[nodiscard]] const Failures& failures() const { return failures_; }

private:
    // A finished job, and its line of stdout.
    struct Finished {
        JobPointer job{};  // Null for a line that is not finished.
        Spool::Piece printed{};
        std::size_t size = 0;
    };

    void print_first();
    [[nodiscard]] std::string take_line(Job& job) const;
    [[nodiscard]] std::string describe(const Job& job) const;

    const Plan& plan_;
    ProgressBar& bar_;
    char line_end_;
    bool shares_terminal_;
    Spool spool_;
    StdoutQueue queue_;
    Failures failures_;
    std::deque<Finished> waiting_;  // From `next_line` on.
    std::size_t waiting_bytes_ = 0;
    std::size_t printed_ = 0;
};

}  // namespace procpool::cli
