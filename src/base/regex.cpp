#include "base/regex.hpp"

#include <array>

#include "base/text.hpp"

namespace procpool {

Result<Regex> Regex::compile(const std::string& pattern) {
    auto compiled = std::make_unique<regex_t>();
    const int error =
        ::regcomp(compiled.get(), pattern.c_str(), REG_EXTENDED | REG_NOSUB | REG_NEWLINE);
    if (error != 0) {
        std::array<char, 128> why{};
        ::regerror(error, compiled.get(), why.data(), why.size());
        return Problem{quote(pattern) + " is not a POSIX extended expression: " + why.data()};
    }
    Regex regex;

    regex.compiled_.reset(compiled.release(), [](regex_t* old) {
        ::regfree(old);
        delete old;
    });
    return regex;
}

bool Regex::matches(std::string_view text) const {
    // The range lets it see past a NUL. The copy is for sanitizers, which look for one regardless.
    regmatch_t range{.rm_so = 0, .rm_eo = static_cast<regoff_t>(text.size())};
    return ::regexec(compiled_.get(), std::string(text).c_str(), 1, &range, REG_STARTEND) == 0;
}

}  // namespace procpool
