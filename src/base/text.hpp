#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.hpp"

namespace procpool {

// Equality that ignores the case of ASCII letters.
bool same_word(std::string_view a, std::string_view b);

// The text on one line: control characters are spelled out, so they cannot forge a log line.
std::string printable(std::string_view text);

// The start of the text in quotation marks, in plain ASCII, for an error message.
std::string quote(std::string_view text);

// Turns `\n`, `\r`, `\t`, `\0` and `\\` into the bytes they name.
Result<std::string> unescape(std::string_view text);

struct Placeholder {
    std::string_view name;  // With its `%{}`.
    std::string_view value;
};

// Replaces each placeholder. Values are not searched again, and other text passes untouched.
std::string expand(std::string_view text, std::initializer_list<Placeholder> placeholders);

inline bool contains(std::string_view text, std::string_view part) {
    return text.find(part) != std::string_view::npos;
}

std::vector<std::string_view> split(std::string_view text, char separator);

// A line without its LF or CRLF.
std::string_view chomp(std::string_view line);

// "; did you mean X?" for the known word that `word` is most likely a slip for, if there is one.
std::string suggest(std::string_view word, const std::vector<std::string_view>& known);

}  // namespace procpool
