#include "config/http.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <iterator>
#include <sstream>

#include "base/fd.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "config/check.hpp"

namespace procpool::config {
namespace {

bool is_visible(char c) { return c > ' ' && c <= '~'; }

// No message quotes a word, since a misplaced one may be a secret.
Result<Token> parse_token(const std::vector<std::string>& words) {
    if (!std::ranges::all_of(words[0], is_visible)) {
        return Problem{"a token is ASCII; if the file is UTF-16, save it as UTF-8"};
    }
    if (words.size() == 1) return Token{words[0]};
    if (same_word(words[0], "Bearer")) return Problem{"leave out the word Bearer"};
    if (!std::all_of(words.begin() + 1, words.end(), is_name)) {
        return Problem{
            "it is not TOKEN [NAME [POOL...]], with blanks between them, and names of up to 64 "
            "letters, digits, '.', '-' or '_'"};
    }
    return Token{words[0], words[1], {words.begin() + 2, words.end()}};
}

}  // namespace

Outcome add_origin(std::vector<std::string>& origins, std::string_view text) {
    if (text.empty()) {
        origins.clear();
        return {};
    }
    const std::size_t colon = text.find("://");
    const std::string_view host = colon == std::string_view::npos ? "" : text.substr(colon + 3);
    if (colon == 0 || host.empty() || host.find_first_of("/*,?#@") != std::string_view::npos ||
        !std::ranges::all_of(text, is_visible)) {
        return Problem{quote(text) + " is not one origin, such as https://example.com or " +
                       "http://localhost:3000, with no final slash or wildcard"};
    }
    // As a browser writes it: in lower case, and without the scheme's usual port.
    std::string& origin = origins.emplace_back(text);
    for (char& c : origin) c = static_cast<char>(std::tolower(c));
    if ((origin.starts_with("http:") && origin.ends_with(":80")) ||
        (origin.starts_with("https:") && origin.ends_with(":443"))) {
        origin.erase(origin.rfind(':'));
    }
    return {};
}

Outcome set_reply_type(std::string& type, std::string_view text) {
    const bool one_line =
        std::ranges::all_of(text, [](char c) { return c == ' ' || is_visible(c); });
    if (!text.empty() && (!one_line || !contains(text, "/"))) {
        return Problem{quote(text) + " is not a media type such as image/png"};
    }
    type = text;
    return {};
}

std::string_view reply_type(const PoolSettings& pool) {
    if (!pool.reply_type.empty()) return pool.reply_type;
    if (pool.function && pool.data == Data::json) return "application/json";
    return pool.textual() ? "text/plain; charset=utf-8" : "application/octet-stream";
}

std::optional<ProbeTarget> parse_probe_target(std::string_view text) {
    if (!std::ranges::all_of(text, is_visible)) return std::nullopt;
    if (text.starts_with('/')) return ProbeTarget{"localhost", std::string(text)};
    constexpr std::string_view scheme = "http://";
    if (!same_word(text.substr(0, scheme.size()), scheme)) return std::nullopt;
    text = text.substr(0, text.find('#')).substr(scheme.size());
    const std::string_view host = text.substr(0, text.find_first_of("/?"));
    if (host.empty() || contains(host, "@")) return std::nullopt;
    text.remove_prefix(host.size());
    return ProbeTarget{std::string(host), (text.starts_with('/') ? "" : "/") + std::string(text)};
}

Result<std::vector<Token>> parse_tokens(std::string_view text) {
    std::vector<Token> tokens;
    std::size_t number = 0;
    for (const std::string_view line : split(without_byte_order_mark(text), '\n')) {
        const std::string place = fmt::format("line {}", ++number);
        std::istringstream stream{std::string(line)};
        const std::vector<std::string> words{std::istream_iterator<std::string>(stream), {}};
        // Or a comment's first word would be a token that anyone can guess.
        if (words.empty() || words[0] == "#" || (words.size() > 1 && words[0].starts_with('#'))) {
            continue;
        }
        auto token = parse_token(words);
        if (!token) return token.problem().within(place);
        const auto same = std::ranges::find(tokens, token->secret, &Token::secret);
        if (same != tokens.end() && *same != *token) {
            return Problem{place + " has the token of an earlier line, with another name or pools"};
        }
        tokens.push_back(std::move(*token));
    }
    if (tokens.empty()) return Problem{"there is no token in it"};
    return tokens;
}

Result<std::vector<Token>> read_tokens(const std::string& path) {
    if (std::error_code ignored; std::filesystem::is_other(path, ignored)) {
        return Problem{printable(path) + " is not a regular file, which can be read again"};
    }
    const auto text = read_file(path, 64 * kibibyte);
    if (!text) return text.problem();
    auto tokens = parse_tokens(*text);
    return tokens ? tokens : tokens.problem().within(printable(path));
}

Outcome complete_http(HttpSettings& http) {
    const bool has_token = !http.token_file.empty();
    if (!http.address) {
        if (!has_token && !http.open && http.origins.empty()) return {};
        return Problem{"--http-token-file, --http-open and --http-origin need --http"};
    }
    if (has_token && http.open) return Problem{"give --http-token-file or --http-open, not both"};
    if (!has_token) {
        if (http.open || http.address.port().empty() || http.address.is_loopback_port()) return {};
        return Problem{"--http " + http.address.text() +
                       " can be reached from other machines; give --http-token-file, or to let "
                       "anyone call, --http-open"};
    }
    auto tokens = read_tokens(http.token_file);
    if (!tokens) return tokens.problem().within("--http-token-file");
    http.tokens = std::move(*tokens);
    return {};
}

}  // namespace procpool::config
