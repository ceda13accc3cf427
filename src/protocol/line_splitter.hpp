#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "base/text.hpp"

namespace procpool::protocol {

// Cuts a worker's diagnostics into lines. A line that is too long loses its middle, and says so.
// Its end is kept because that is where an error, or the word that the worker is ready, stands.
class LineSplitter {
public:
    static constexpr std::size_t longest_line = 4096;

    template <class Visit> void feed(std::string_view input, Visit visit) {
        while (!input.empty()) {
            const std::string_view piece = first_line_with_end(input);
            add(piece);
            input.remove_prefix(piece.size());
            if (partial_.ends_with('\n')) finish(visit);
        }
    }

    // Takes what is left as a line, though it has no end.
    template <class Visit> void finish(Visit visit) {
        if (partial_.empty()) return;
        const std::string kept = std::exchange(partial_, {});
        const std::size_t dropped = std::exchange(dropped_, 0);
        const std::string_view line = chomp(kept);
        if (line.size() <= longest_line) return visit(line);
        const std::string_view start = first_bytes(line, kept_start);
        const std::string_view end = last_bytes(line, kept_end);
        const std::size_t cut = dropped + line.size() - start.size() - end.size();
        visit(std::string(start) + "[" + std::to_string(cut) + " bytes cut]" + std::string(end));
    }

private:
    // With the mark they fit `longest_line`, so a line that was cut is never cut again.
    static constexpr std::size_t kept_start = 3000;
    static constexpr std::size_t kept_end = 1024;

    // Keeps `longest_line` bytes at each end, which is more than `finish` looks at.
    void add(std::string_view bytes) {
        partial_ += bytes;
        if (partial_.size() <= 2 * longest_line) return;
        const std::size_t excess = partial_.size() - 2 * longest_line;
        partial_.erase(longest_line, excess);
        dropped_ += excess;
    }

    std::string partial_;
    std::size_t dropped_ = 0;
};

}  // namespace procpool::protocol
