#include "base/text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

namespace procpool {
namespace {

constexpr std::string_view escape_letters = "nrt0\\";
constexpr std::string_view escape_bytes{"\n\r\t\0\\", 5};

bool is_control(char c) { return static_cast<unsigned char>(c) < 0x20 || c == 0x7f; }

void spell_out(std::string& out, char c) {
    const std::size_t known = escape_bytes.find(c);
    if (known == std::string_view::npos) {
        out += fmt::format("\\x{:02x}", static_cast<unsigned char>(c));
    } else {
        out += {'\\', escape_letters[known]};
    }
}

std::size_t edit_distance(std::string_view a, std::string_view b) {
    std::vector<std::size_t> row(b.size() + 1);
    std::iota(row.begin(), row.end(), 0);
    for (const char letter : a) {
        std::size_t diagonal = row[0]++;
        for (std::size_t j = 1; j < row.size(); ++j) {
            const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
            diagonal = row[j];
            row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
        }
    }
    return row.back();
}

}  // namespace

bool same_word(std::string_view a, std::string_view b) {
    const auto lower = [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; };
    return std::ranges::equal(a, b, {}, lower, lower);
}

std::string printable(std::string_view text) {
    std::string out;
    for (const char c : text) {
        if (is_control(c) && c != '\t') {
            spell_out(out, c);
        } else {
            out += c;
        }
    }
    return out;
}

std::string quote(std::string_view text) {
    constexpr std::size_t longest = 120;
    std::string out = "\"";
    for (const char c : text.substr(0, longest)) {
        if (is_control(c) || static_cast<unsigned char>(c) > 0x7f) {
            spell_out(out, c);
        } else {
            out += c;
        }
    }
    return out + (text.size() > longest ? "\"..." : "\"");
}

Result<std::string> unescape(std::string_view text) {
    std::string out;
    for (std::size_t i = 0; i < text.size(); ++i) {
        if (text[i] != '\\') {
            out += text[i];
            continue;
        }
        const std::size_t known =
            ++i < text.size() ? escape_letters.find(text[i]) : std::string_view::npos;
        if (known == std::string_view::npos) {
            return Problem{quote(text.substr(i - 1, 2)) +
                           R"( is not an escape; there are \n, \r, \t, \0 and \\)"};
        }
        out += escape_bytes[known];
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

std::string_view chomp(std::string_view line) {
    if (line.ends_with('\n')) line.remove_suffix(1);
    if (line.ends_with('\r')) line.remove_suffix(1);
    return line;
}

std::string suggest(std::string_view word, const std::vector<std::string_view>& known) {
    const auto distance = [&](std::string_view other) { return edit_distance(word, other); };
    const auto nearest = std::ranges::min_element(known, {}, distance);
    if (nearest == known.end() || distance(*nearest) > std::max<std::size_t>(2, word.size() / 2)) {
        return "";
    }
    return fmt::format("; did you mean {}?", *nearest);
}

}  // namespace procpool
