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
    };

    ProgressBar();
    ~ProgressBar() { hide(); }

    [[nodiscard]] bool enabled() const { return enabled_; }
    void show(const Progress& progress);
    // Before anything else is written to the terminal.
    void hide();

private:
    bool enabled_;
    bool shown_ = false;
    std::size_t total_bytes_ = 0;  // 0 unless the input is a file.
    Clock::time_point began_ = Clock::now();
    Clock::time_point drawn_{};
};

}  // namespace procpool::cli
