#pragma once

#include <optional>
#include <string>

#include "base/byte_queue.hpp"
#include "base/units.hpp"

namespace procpool::cli {

// The lines of stdin, as people really save them.
class InputLines {
public:
    static constexpr std::size_t longest_line = 1024 * mebibyte;

    // Unless `raw`, a BOM and the CR of a CRLF are dropped.
    InputLines(char separator, bool raw) : separator_(separator), raw_(raw || separator != '\n') {}

    // One read, which waits if there is no input.
    void read();
    // The next line that has been read whole.
    std::optional<std::string> next();

    [[nodiscard]] bool exhausted() const { return ended_ && bytes_.empty(); }
    [[nodiscard]] std::size_t line_number() const { return lines_; }
    // Of the input, up to the end of the last line given.
    [[nodiscard]] std::size_t offset() const { return offset_; }

private:
    [[nodiscard]] std::string_view tidy(std::string_view line) const;

    char separator_;
    bool raw_;
    ByteQueue bytes_;
    std::size_t searched_ = 0;
    std::size_t lines_ = 0;
    std::size_t offset_ = 0;
    bool ended_ = false;
};

}  // namespace procpool::cli
