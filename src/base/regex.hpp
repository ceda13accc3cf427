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
    static Result<Regex> compile(const std::string& pattern);

    // Whether it matches anywhere in the text.
    [[nodiscard]] bool matches(std::string_view text) const;

private:
    std::shared_ptr<regex_t> compiled_;
};

}  // namespace procpool
