#pragma once

#include <cstddef>

#include "base/pinned.hpp"
#include "cli/map/job.hpp"

namespace procpool::cli {

// How far `map` has come, on stderr if that is a terminal.
class ProgressBar : Pinned {
public:
    struct Progress {
        std::size_t lines = 0;
        std::size_t failed = 0;
        std::size_t input_bytes = 0;
        // The lines that went to a worker in this run. Those from the journal would distort the
        // pace.
        std::size_t new_lines = 0;
        std::size_t new_bytes = 0;
    };

    ProgressBar();
    ~ProgressBar() { hide(); }

    [[nodiscard]] bool enabled() const { return enabled_; }
    [[nodiscard]] bool needs_total() const { return enabled_ && total_bytes_ == 0; }
    void set_total(std::size_t input_bytes) { total_bytes_ = input_bytes; }
    // Before each line that is sent.
    void begin_work() {
        if (!began_) began_ = Clock::now();
    }
    void show(const Progress& progress);
    // Before anything else is written to the terminal.
    void hide();

private:
    bool enabled_;
    bool shown_ = false;
    std::size_t total_bytes_ = 0;  // 0 until the end of the input is known.
    std::optional<Clock::time_point> began_;
    Clock::time_point drawn_{};
};

}  // namespace procpool::cli
