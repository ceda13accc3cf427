#include "config/toml_text.hpp"

#include <algorithm>
#include <string>

#include "base/text.hpp"

namespace procpool::config {
namespace {

// The size of the string that the text begins with, in any of TOML's four kinds of quotes.
std::size_t string_size(std::string_view text) {
    const char mark = text[0];
    const std::string fence(text.starts_with(std::string(3, mark)) ? 3 : 1, mark);
    std::size_t at = fence.size();
    while (at < text.size() && !text.substr(at).starts_with(fence)) {
        at += mark == '"' && text[at] == '\\' ? 2 : 1;
    }
    // A long string's last characters may be quotes too.
    const std::size_t end = fence.size() == 1 ? at + 1 : text.find_first_not_of(mark, at);
    return std::min(end, text.size());
}

}  // namespace

std::optional<std::size_t> find_deep_key(std::string_view text) {
    std::size_t parts = 1;
    for (std::size_t at = 0; at < text.size(); ++at) {
        const char c = text[at];
        if (c == '"' || c == '\'') at += string_size(text.substr(at)) - 1;
        if (c == '#') at = std::min(text.find('\n', at), text.size()) - 1;
        if (c == '=' || c == ',' || c == '\n') parts = 1;
        if (c == '.' && ++parts > most_key_parts) {
            return 1 + std::ranges::count(text.substr(0, at), '\n');
        }
    }
    return std::nullopt;
}

TextIndex::TextIndex(std::string_view text) : text_(without_byte_order_mark(text)) {
    for (std::size_t at = 0; at < text_.size(); ++at) {
        if (!continues_character(text_[at])) characters_.push_back(at);
        if (text_[at] == '\n') lines_.push_back(characters_.size());
    }
}

std::string_view TextIndex::from(std::size_t line, std::size_t column) const {
    return text_.substr(characters_.at(lines_.at(line - 1) + column - 1));
}

}  // namespace procpool::config
