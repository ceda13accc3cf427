#include "base/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <numeric>
#include <optional>

namespace procpool {
namespace {

constexpr std::string_view escape_letters = "nrt0\\";
constexpr std::string_view escape_bytes{"\n\r\t\0\\", 5};

struct Character {
    std::size_t size = 1;
    std::optional<char32_t> code{};  // Unset for a byte that is not UTF-8.
};

Character first_character(std::string_view text) {
    const auto lead = static_cast<unsigned char>(text[0]);
    const auto size = static_cast<std::size_t>(std::countl_one(lead));
    if (size == 0) return {.code = lead};
    if (size == 1 || size > 4 || size > text.size()) return {};
    char32_t code = lead & (0x7fU >> size);
    for (const char byte : text.substr(1, size - 1)) {
        if (!continues_character(byte)) return {};
        code = code << 6U | (static_cast<unsigned char>(byte) & 0x3fU);
    }
    const char32_t least = size == 2 ? 0x80 : size == 3 ? 0x800 : 0x10000;
    if (code < least || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff)) return {};
    return {size, code};
}

// What can command a terminal, end a line, or reverse the text that follows.
bool is_control(char32_t c) {
    return (c < 0x20 && c != '\t') || (c >= 0x7f && c <= 0x9f) || (c >= 0x2028 && c <= 0x202e) ||
           (c >= 0x2066 && c <= 0x2069);
}

// In a message about a value, a character that looks like a space or like nothing may be the cause.
bool is_control_or_unseen(char32_t c) {
    return is_control(c) || c == '\t' || c == 0xa0 || c == 0xad || (c >= 0x2000 && c <= 0x200f) ||
           c == 0x202f || c == 0xfeff;
}

void spell_out(std::string& out, char c) {
    const std::size_t known = escape_bytes.find(c);
    if (known == std::string_view::npos) {
        out += fmt::format("\\x{:02x}", static_cast<unsigned char>(c));
    } else {
        out += {'\\', escape_letters[known]};
    }
}

std::string escaped(std::string_view text, bool (*needs_escape)(char32_t)) {
    std::string out;
    while (!text.empty()) {
        const auto [size, code] = first_character(text);
        if (code && !needs_escape(*code)) {
            out += text.substr(0, size);
        } else {
            for (const char byte : text.substr(0, size)) spell_out(out, byte);
        }
        text.remove_prefix(size);
    }
    return out;
}

std::optional<char> byte_named_by(std::string_view escape) {
    if (escape == R"(\f)") return '\f';
    if (escape == R"(\e)") return '\x1b';
    if (escape.size() == 2 && contains(escape_letters, escape.substr(1))) {
        return escape_bytes[escape_letters.find(escape[1])];
    }
    unsigned char byte = 0;
    const char* end = escape.data() + escape.size();
    if (escape.size() != 4 || std::from_chars(end - 2, end, byte, 16).ptr != end) return {};
    return static_cast<char>(byte);
}

// Two letters in the wrong order count as one slip.
std::size_t edit_distance(std::string_view a, std::string_view b) {
    std::vector rows(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
    std::iota(rows[0].begin(), rows[0].end(), 0);
    for (std::size_t i = 1; i <= a.size(); ++i) {
        rows[i][0] = i;
        for (std::size_t j = 1; j <= b.size(); ++j) {
            const std::size_t replaced = rows[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1);
            rows[i][j] = std::min({replaced, rows[i - 1][j] + 1, rows[i][j - 1] + 1});
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
                rows[i][j] = std::min(rows[i][j], rows[i - 2][j - 2] + 1);
            }
        }
    }
    return rows.back().back();
}

}  // namespace

bool same_word(std::string_view a, std::string_view b) {
    const auto lower = [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; };
    return std::ranges::equal(a, b, {}, lower, lower);
}

bool is_utf8(std::string_view text) {
    while (!text.empty()) {
        const Character first = first_character(text);
        if (!first.code) return false;
        text.remove_prefix(first.size);
    }
    return true;
}

std::string printable(std::string_view text) { return escaped(text, is_control); }

std::string fold(std::string_view lines) {
    std::string doubled;
    for (const char c : lines) doubled.append(c == '\\' ? 2 : 1, c);
    return printable(doubled);
}

std::string quote(std::string_view text) {
    const std::string_view start = first_bytes(text, 120);
    return '"' + escaped(start, is_control_or_unseen) +
           (start.size() < text.size() ? "\"..." : "\"");
}

std::string shell_quote(std::string_view text) {
    std::string quoted = "'";
    for (const char c : text) quoted += c == '\'' ? R"('\'')" : std::string(1, c);
    return quoted + "'";
}

std::string_view first_bytes(std::string_view text, std::size_t most) {
    if (text.size() <= most) return text;
    for (int back = 0; back < 3 && most > 0 && continues_character(text[most]); ++back) --most;
    return text.substr(0, most);
}

std::string_view last_bytes(std::string_view text, std::size_t most) {
    if (text.size() <= most) return text;
    text.remove_prefix(text.size() - most);
    for (int on = 0; on < 3 && !text.empty() && continues_character(text[0]); ++on) {
        text.remove_prefix(1);
    }
    return text;
}

Result<std::string> unescape(std::string_view text) {
    std::string out;
    for (std::size_t i = 0; i < text.size(); ++i) {
        if (text[i] != '\\') {
            out += text[i];
            continue;
        }
        const std::string_view escape = text.substr(i, text.substr(i).starts_with("\\x") ? 4 : 2);
        const std::optional<char> byte = byte_named_by(escape);
        if (!byte) {
            return Problem{quote(escape) +
                           R"( is not an escape; there are \n, \r, \t, \f, \e, \0, \xHH and \\)"};
        }
        out += *byte;
        i += escape.size() - 1;
    }
    return out;
}

std::string expand(std::string_view text, std::initializer_list<Placeholder> placeholders) {
    std::string out;
    for (std::size_t at = 0; (at = text.find("%{")) != std::string_view::npos;) {
        out += text.substr(0, at);
        text.remove_prefix(at);
        const auto* found = std::ranges::find_if(
            placeholders, [&](const Placeholder& each) { return text.starts_with(each.name); });
        const Placeholder match = found == placeholders.end() ? Placeholder{"%{", "%{"} : *found;
        out += match.value;
        text.remove_prefix(match.name.size());
    }
    return out += text;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
    std::vector<std::string_view> parts;
    for (std::size_t at = 0; (at = text.find(separator)) != std::string_view::npos;) {
        parts.push_back(text.substr(0, at));
        text.remove_prefix(at + 1);
    }
    parts.push_back(text);
    return parts;
}

std::size_t count_lines(std::string_view text) { return std::ranges::count(text, '\n'); }

std::string_view chomp(std::string_view line) {
    if (line.ends_with('\n')) line.remove_suffix(1);
    if (line.ends_with('\r')) line.remove_suffix(1);
    return line;
}

std::string_view nearest_word(std::string_view word, const std::vector<std::string_view>& known) {
    if (word.size() > 64 || known.empty()) return {};  // No slip, and slow to compare.
    const auto distance = [&](std::string_view other) { return edit_distance(word, other); };
    const std::string_view nearest = *std::ranges::min_element(known, {}, distance);
    return distance(nearest) <= 1 + word.size() / 6 ? nearest : std::string_view();
}

std::string suggest(std::string_view word, const std::vector<std::string_view>& known) {
    const std::string_view nearest = nearest_word(word, known);
    return nearest.empty() ? "" : fmt::format("; did you mean {}?", nearest);
}

}  // namespace procpool
