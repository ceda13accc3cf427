#pragma once

#include <optional>
#include <string>

#include "base/byte_queue.hpp"
#include "base/result.hpp"
#include "base/units.hpp"

namespace procpool::cli {

// The lines of stdin, as people really save them.
class InputLines {
public:
    // Unless `raw`, a BOM and the CR of a CRLF are dropped.
    InputLines(char separator, bool raw, std::size_t longest = 1024 * mebibyte)
        : separator_(separator), raw_(raw || separator != '\n'), longest_(longest) {}

    // One read, which waits if there is no input.
    void read();
    // The next line that has been read whole. One that is too long is skipped, and is a problem.
    std::optional<Result<std::string>> next();

    [[nodiscard]] bool ended() const { return ended_; }
    // Of what has been read, but not yet given as lines.
    [[nodiscard]] std::size_t bytes_ahead() const { return skipped_ + bytes_.size(); }
    [[nodiscard]] bool exhausted() const { return ended_ && bytes_.empty() && skipped_ == 0; }
    [[nodiscard]] std::size_t count() const { return lines_; }
    // Of the input, up to the end of the last line given.
    [[nodiscard]] std::size_t offset() const { return offset_; }

private:
    [[nodiscard]] std::string_view tidy(std::string_view line) const;

    char separator_;
    bool raw_;
    std::size_t longest_;
    ByteQueue bytes_;
    std::size_t searched_ = 0;
    std::size_t skipped_ = 0;  // Of a line that is too long to keep.
    std::size_t lines_ = 0;
    std::size_t offset_ = 0;
    bool ended_ = false;
};

// The text without a byte order mark in front, or carriage returns at its end.
std::string_view without_bom_and_cr(std::string_view text);

}  // namespace procpool::cli
