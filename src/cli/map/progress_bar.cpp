#include "cli/map/progress_bar.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <cmath>

#include "base/time.hpp"
#include "cli/output.hpp"

namespace procpool::cli {

// Someone who is typing the input has no use for a bar.
ProgressBar::ProgressBar() : enabled_(::isatty(STDERR_FILENO) != 0 && ::isatty(STDIN_FILENO) == 0) {
    struct stat input {};
    if (::fstat(STDIN_FILENO, &input) == 0 && S_ISREG(input.st_mode)) {
        total_bytes_ = static_cast<std::size_t>(input.st_size - ::lseek(STDIN_FILENO, 0, SEEK_CUR));
    }
}

void ProgressBar::show(const Progress& progress) {
    if (!enabled_) return;
    const auto now = Clock::now();
    if (shown_ && now - drawn_ < 100ms) return;
    shown_ = true;
    drawn_ = now;
    const double seconds =
        std::max(0.001, std::chrono::duration<double>(now - began_.value_or(now)).count());
    std::string line = fmt::format("{} done, {:.0f}/s", progress.lines,
                                   static_cast<double>(progress.new_lines) / seconds);
    if (progress.failed > 0) line += fmt::format(", {} failed", progress.failed);
    if (total_bytes_ > 0) {
        const auto total = static_cast<double>(total_bytes_);
        const double share = std::min(1.0, static_cast<double>(progress.input_bytes) / total);
        if (progress.new_bytes > 0) {
            const double pace = static_cast<double>(progress.new_bytes) / seconds;
            line += fmt::format(", {:.0f}s left", std::ceil((1 - share) * total / pace));
        }
        constexpr int width = 24;
        line = fmt::format("[{:{}}] {:3.0f}%  {}",
                           std::string(static_cast<std::size_t>(share * width), '#'), width,
                           share * 100, line);
    }
    // The cursor is left at the start, so that a log line overwrites the bar.
    write_all(STDERR_FILENO, line.substr(0, terminal_size(STDERR_FILENO).columns - 1) + "\x1b[K\r");
}

void ProgressBar::hide() {
    if (std::exchange(shown_, false)) write_all(STDERR_FILENO, "\x1b[K");
}

}  // namespace procpool::cli
