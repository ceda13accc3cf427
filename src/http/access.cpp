#include "http/access.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "http/problems.hpp"

namespace procpool::http {
namespace {

// The time that it takes depends on the length of `given`, and on nothing that `secret` holds.
bool matches(std::string_view given, std::string_view secret) {
    volatile std::size_t difference = given.size() ^ secret.size();
    for (std::size_t i = 0; i < given.size(); ++i) {
        difference = difference | static_cast<unsigned char>(given[i] ^ secret[i % secret.size()]);
    }
    return difference == 0;
}

}  // namespace

std::optional<Response> check_origin(const Head& head, const config::HttpSettings& settings) {
    if (!head.origin || std::ranges::count(settings.origins, *head.origin) > 0) return std::nullopt;
    return problem(403, Code::denied,
                   "--http-origin does not list " + quote(*head.origin) + ", whose page sent this");
}

std::optional<Response> check_token(const Head& head, const config::HttpSettings& settings) {
    if (settings.tokens.empty()) return std::nullopt;
    constexpr std::string_view scheme = "Bearer ";
    const std::string_view header = head.authorization ? *head.authorization : std::string_view();
    const bool bearer = same_word(header.substr(0, scheme.size()), scheme);
    const std::string_view given = bearer ? trim(header.substr(scheme.size())) : "";
    const auto is_given = [given](const std::string& token) { return matches(given, token); };
    if (std::ranges::count_if(settings.tokens, is_given) > 0) return std::nullopt;

    Response refusal = problem(401, Code::denied,
                               bearer ? "the token is not one of --http-token-file"
                                      : "send the header Authorization: Bearer TOKEN");
    refusal.headers = "WWW-Authenticate: Bearer\r\n";
    return refusal;
}

Response preflight() {
    return {.status = 204,
            .headers =
                "Access-Control-Allow-Methods: GET, HEAD, POST, DELETE\r\n"
                "Access-Control-Allow-Headers: Authorization, Content-Type, *\r\n"
                "Access-Control-Max-Age: 600\r\n"};
}

}  // namespace procpool::http
