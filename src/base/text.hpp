#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.hpp"

namespace procpool {

// Equality that ignores the case of ASCII letters.
bool same_word(std::string_view a, std::string_view b);

bool is_utf8(std::string_view text);

// The text on one line. Control characters and bytes that are not UTF-8 are spelled out, so they
// cannot forge a log line or command a terminal.
std::string printable(std::string_view text);

// The same, but with backslashes doubled, so that a reader can get the lines back.
std::string fold(std::string_view lines);

// The start of the text in quotation marks, for an error message. It is `printable`, and blanks
// other than the space are spelled out too.
std::string quote(std::string_view text);

// As one word for a shell: always in single quotes.
std::string shell_quote(std::string_view text);

// Whether a byte of UTF-8 is not the first of its character.
inline bool continues_character(char byte) {
    return (static_cast<unsigned char>(byte) & 0xc0U) == 0x80U;
}

// At most so many bytes from one end of the text, and no part of a UTF-8 character.
std::string_view first_bytes(std::string_view text, std::size_t most);
std::string_view last_bytes(std::string_view text, std::size_t most);

// Turns `\n`, `\r`, `\t`, `\f`, `\e`, `\0`, `\xHH` and `\\` into the bytes they name.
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

std::size_t count_lines(std::string_view text);

// Without the spaces, tabs and CRs at its ends.
inline std::string_view trim(std::string_view text) {
    text = text.substr(0, text.find_last_not_of(" \t\r") + 1);
    return text.empty() ? text : text.substr(text.find_first_not_of(" \t\r"));
}

inline std::string_view without_byte_order_mark(std::string_view text) {
    return text.substr(text.starts_with("\xef\xbb\xbf") ? 3 : 0);
}

inline bool starts_as_utf16(std::string_view text) {
    return text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff");
}

// Up to and including the first LF, or all of the text if it has none.
inline std::string_view first_line_with_end(std::string_view text) {
    const std::size_t end = text.find('\n');
    return end == std::string_view::npos ? text : text.substr(0, end + 1);
}

// A line without its LF or CRLF.
std::string_view chomp(std::string_view line);

// The known word that `word` is most likely a slip for. Empty if none is near.
std::string_view nearest_word(std::string_view word, const std::vector<std::string_view>& known);
// "; did you mean X?" for that word, if there is one.
std::string suggest(std::string_view word, const std::vector<std::string_view>& known);

}  // namespace procpool
