#include "cli/input_lines.hpp"

#include <fmt/format.h>
#include <sysexits.h>

#include "base/fd.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/command.hpp"

namespace procpool::cli {

void InputLines::read() {
    const std::string chunk = require(read_all(STDIN_FILENO, 0), EX_IOERR);
    ended_ = chunk.empty();
    bytes_.append(chunk);
}

std::optional<Result<std::string>> InputLines::next() {
    const std::size_t end = bytes_.view().find(separator_, searched_);
    if (end == std::string_view::npos && (!ended_ || exhausted())) {
        if (skipped_ + bytes_.size() > longest_) {
            skipped_ += bytes_.size();
            bytes_.clear();
        }
        searched_ = bytes_.size();
        return std::nullopt;
    }
    const std::string_view whole = bytes_.view().substr(0, end);
    const std::size_t used = std::min(bytes_.size(), whole.size() + 1);
    const std::size_t size = skipped_ + whole.size();
    ++lines_;
    Result<std::string> line;
    if (size > longest_) {
        line = Problem{fmt::format("the line has {} bytes, over the limit of {}", size,
                                   format_size(longest_))};
    } else {
        line->assign(raw_ ? whole : tidy(whole));
    }
    offset_ += skipped_ + used;
    bytes_.consume(used);
    searched_ = skipped_ = 0;
    return line;
}

std::string_view InputLines::tidy(std::string_view line) const {
    const bool only_line = lines_ == 1 && line.size() == bytes_.size();
    line = without_bom_and_cr(line);  // On any line, since files are joined with cat.
    if (lines_ == 1 && starts_as_utf16(line)) {
        throw Fatal(EX_USAGE, "the input is UTF-16; convert it to UTF-8, as with iconv");
    }
    if (only_line && contains(line, "\r")) {
        throw Fatal(EX_USAGE, R"(the input's lines end in CR alone; convert it with tr '\r' '\n')");
    }
    return line;
}

std::string_view without_bom_and_cr(std::string_view text) {
    while (text.ends_with('\r')) text.remove_suffix(1);
    return without_byte_order_mark(text);
}

}  // namespace procpool::cli
