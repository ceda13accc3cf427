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

// The log of a private pool, on its way to stderr. It leaves out what map itself says of a line
// that failed. What a worker prints is held back for a moment, as it may turn out to be a part of
// that.
class PoolLog {
public:
    static constexpr Duration delay = 1s;
    static constexpr std::size_t most_held = 4 * mebibyte;

    // The end to which the supervisor writes its log, as JSON. Without this call there is no log.
    Fd open();

    [[nodiscard]] pollfd wanted() const { return {pipe_.get(), POLLIN, 0}; }
    // Takes in what has come, and waits if nothing has.
    void read();
    void leave_out(const Error& reported);
    // Until then, map itself says why the program does not start.
    void note_reply() { program_works_ = true; }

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
    // A failure had more stderr than an error holds. The rest is shown, but each line only once.
    bool folds_output_ = false;
    bool program_works_ = false;
};

}  // namespace procpool::cli
