#pragma once

#include <regex.h>

#include <memory>
#include <string>
#include <string_view>

#include "base/result.hpp"

namespace procpool {

// A POSIX extended expression. Not std::regex, which overflows the stack on a long line.
class Regex {
public:
    // How much of a text is searched, if the expression cannot be matched in linear time.
    static constexpr std::size_t longest_slow_search = 16384;

    // Refuses an expression on which regcomp would run out of stack or memory.
    static Result<Regex> compile(const std::string& pattern);

    // Whether it matches anywhere in the text. One thread at a time may ask.
    [[nodiscard]] bool matches(std::string_view text) const;

private:
    std::shared_ptr<regex_t> as_written_;
    // The same, behind a prefix that skips any text. Null if it is not needed, or not possible.
    std::shared_ptr<regex_t> one_pass_;
    bool anchored_ = false;
    bool slow_ = false;
};

}  // namespace procpool
