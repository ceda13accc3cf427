#include "cli/input_lines.hpp"

#include <fmt/format.h>
#include <sysexits.h>

#include "base/fd.hpp"
#include "base/text.hpp"
#include "cli/command.hpp"

namespace procpool::cli {

void InputLines::read() {
    const std::string chunk = require(read_all(STDIN_FILENO, 0), EX_IOERR);
    ended_ = chunk.empty();
    bytes_.append(chunk);
}

std::optional<std::string> InputLines::next() {
    const std::size_t end = bytes_.view().find(separator_, searched_);
    if (end == std::string_view::npos && (!ended_ || bytes_.empty())) {
        searched_ = bytes_.size();
        if (searched_ <= longest_line) return std::nullopt;
        throw Failure(EX_USAGE, fmt::format("line {} is longer than {}", lines_ + 1,
                                            format_size(longest_line)));
    }
    ++lines_;
    const std::string_view whole = bytes_.view().substr(0, end);
    std::string line(raw_ ? whole : tidy(whole));
    const std::size_t used = std::min(bytes_.size(), whole.size() + 1);
    offset_ += used;
    bytes_.consume(used);
    searched_ = 0;
    return line;
}

std::string_view InputLines::tidy(std::string_view line) const {
    const bool only_line = lines_ == 1 && line.size() == bytes_.size();
    while (line.ends_with('\r')) line.remove_suffix(1);
    // On any line, since files are joined with cat.
    if (line.starts_with("\xef\xbb\xbf")) line.remove_prefix(3);
    if (lines_ == 1 && (line.starts_with("\xff\xfe") || line.starts_with("\xfe\xff"))) {
        throw Failure(EX_USAGE, "the input is UTF-16; convert it to UTF-8, as with iconv");
    }
    if (only_line && contains(line, "\r")) {
        throw Failure(EX_USAGE,
                      R"(the input's lines end in CR alone; convert it with tr '\r' '\n')");
    }
    return line;
}

}  // namespace procpool::cli
