#include "base/regex.hpp"

#include <array>

#include "base/regex_shape.hpp"
#include "base/text.hpp"

namespace procpool {
namespace {

// Up to here, even a search from each byte in turn is quick.
constexpr std::size_t longest_short_text = 128;

Result<std::shared_ptr<regex_t>> run_regcomp(const std::string& pattern) {
    auto compiled = std::make_unique<regex_t>();
    const int error =
        ::regcomp(compiled.get(), pattern.c_str(), REG_EXTENDED | REG_NOSUB | REG_NEWLINE);
    if (error != 0) {
        std::array<char, 128> why{};
        ::regerror(error, compiled.get(), why.data(), why.size());
        return Problem{quote(pattern) + " is not a POSIX extended expression: " + why.data()};
    }
    return std::shared_ptr<regex_t>(compiled.release(), [](regex_t* old) {
        ::regfree(old);
        delete old;
    });
}

bool run_regexec(const regex_t& compiled, std::string_view text, int flags = 0) {
    // The range lets it see past a NUL. The copy is for sanitizers, which look for one regardless.
    regmatch_t range{.rm_so = 0, .rm_eo = static_cast<regoff_t>(text.size())};
    return ::regexec(&compiled, std::string(text).c_str(), 1, &range, REG_STARTEND | flags) == 0;
}

}  // namespace

Result<Regex> Regex::compile(const std::string& pattern) {
    const auto shape = shape_of(pattern);
    if (!shape) return shape.problem();
    auto as_written = run_regcomp(pattern);
    if (!as_written) return as_written.problem();

    Regex regex;
    regex.as_written_ = std::move(*as_written);
    regex.anchored_ = shape->anchored;
    regex.slow_ = shape->slow();
    if (shape->endless && shape->fits_one_pass()) {
        // regexec starts afresh at each byte, so `[a-z]+END` would be quadratic. This can start
        // only at the first. Unlike a dot, the bracket takes a NUL.
        auto one_pass = run_regcomp("\\`([^\n]|\n)*(" + shape->nestable + ")");
        if (!one_pass) return one_pass.problem();
        regex.one_pass_ = std::move(*one_pass);
    }
    return regex;
}

bool Regex::matches(std::string_view text) const {
    if (slow_ && text.size() > longest_slow_search) {
        return run_regexec(*as_written_, text.substr(0, longest_slow_search), REG_NOTEOL);
    }
    const bool quick = text.size() <= longest_short_text || (anchored_ && !contains(text, "\n"));
    return run_regexec(one_pass_ && !quick ? *one_pass_ : *as_written_, text);
}

}  // namespace procpool
