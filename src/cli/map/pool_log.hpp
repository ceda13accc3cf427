#pragma once

#include <poll.h>

#include <deque>
#include <string>
#include <unordered_set>

#include "base/fd.hpp"
#include "base/time.hpp"
#include "base/units.hpp"
#include "cli/map/job.hpp"

namespace procpool::cli {

// Passes a private pool's log on to stderr, at moments when the progress bar is hidden.
//
// The supervisor leaves out the events that map reports itself. But when a worker prints, nobody
// knows yet whether its call will fail and the error quote that text. So a worker's lines are held
// for `delay`, and those that an error has quoted by then are dropped.
class PoolLog {
public:
    static constexpr Duration delay = 1s;
    static constexpr std::size_t most_held = 4 * mebibyte;

    // The end to which the supervisor writes its log. Without this call, the class does nothing.
    Fd open();

    [[nodiscard]] pollfd wanted() const { return {pipe_.get(), POLLIN, 0}; }
    // Takes in what has come, and waits if nothing has.
    void read();
    void leave_out(const Error& reported);

    [[nodiscard]] Duration until_due() const;
    void print_due();
    // Waits until the supervisor has gone, and prints the rest.
    void finish();

private:
    struct Entry {
        Clock::time_point due;
        std::string line;
        std::optional<std::size_t> output;  // The hash of what a worker printed.
    };

    void take(std::string_view line);
    void remember(std::size_t output);

    Fd pipe_;
    std::string unfinished_;
    std::deque<Entry> held_;
    std::size_t held_bytes_ = 0;
    std::unordered_set<std::size_t> reported_;
    // Set once a failed call may have printed more than its error quotes. From then on, a line that
    // workers print is shown only once, so that the rest is not repeated for each failure.
    bool folds_output_ = false;
};

}  // namespace procpool::cli
