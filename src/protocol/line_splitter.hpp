#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "base/text.hpp"

namespace procpool::protocol {

// Cuts a worker's diagnostics into lines, and a line that is too long into pieces.
class LineSplitter {
public:
    static constexpr std::size_t longest_line = 4096;

    template <class Visit> void feed(std::string_view input, Visit visit) {
        while (!input.empty()) {
            const std::string_view window = input.substr(0, longest_line - partial_.size());
            const std::size_t size = std::min(window.find('\n'), window.size() - 1) + 1;
            partial_ += window.substr(0, size);
            input.remove_prefix(size);
            if (partial_.ends_with('\n') || partial_.size() == longest_line) finish(visit);
        }
    }

    // Takes what is left as a line, though it has no end.
    template <class Visit> void finish(Visit visit) {
        if (!partial_.empty()) visit(chomp(std::exchange(partial_, {})));
    }

private:
    std::string partial_;
};

}  // namespace procpool::protocol
