#include "http/access.hpp"

#include <arpa/inet.h>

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

std::string_view without_port(std::string_view host) {
    return host.substr(0, host.find(':', host.starts_with('[') ? host.find(']') : 0));
}

// Whether a stranger could own that name in the public DNS.
bool is_public_name(std::string_view name) {
    if (name.starts_with('[')) return false;
    if (in_addr ip{}; ::inet_pton(AF_INET, std::string(name).c_str(), &ip) == 1) return false;
    if (name.ends_with('.')) name.remove_suffix(1);
    const std::size_t dot = name.rfind('.');
    if (dot == std::string_view::npos) return false;
    // Prometheus in a container reaches its machine as host.docker.internal.
    return !same_word(name.substr(dot), ".localhost") && !same_word(name.substr(dot), ".internal");
}

bool is_listed_host(std::string_view name, const config::HttpSettings& settings) {
    return std::ranges::any_of(settings.origins, [name](std::string_view origin) {
        return same_word(without_port(origin.substr(origin.find("://") + 3)), name);
    });
}

}  // namespace

std::optional<Response> check_origin(const Head& head, const config::HttpSettings& settings) {
    if (!head.origin || std::ranges::count(settings.origins, *head.origin) > 0) return std::nullopt;
    // A site's own form under "Referrer-Policy: no-referrer". No page can forge Sec-Fetch-Site, and
    // Host gives away one whose name was switched to this address.
    if (head.origin == "null" && head.fetch_site == "same-origin" &&
        is_listed_host(without_port(head.host), settings)) {
        return std::nullopt;
    }
    return problem(403, Code::denied,
                   "--http-origin does not list " + quote(*head.origin) + ", whose page sent this");
}

Result<const config::Token*, Response> check_token(const Head& head,
                                                   const config::HttpSettings& settings) {
    const config::Token* found = nullptr;
    if (settings.tokens.empty()) return found;
    constexpr std::string_view scheme = "Bearer ";
    const std::string_view header = head.authorization ? *head.authorization : std::string_view();
    const bool bearer = same_word(header.substr(0, scheme.size()), scheme);
    const std::string_view given = bearer ? trim(header.substr(scheme.size())) : "";
    for (const config::Token& token : settings.tokens) {
        if (matches(given, token.secret)) found = &token;
    }
    if (found != nullptr) return found;

    Response refusal = problem(401, Code::denied,
                               bearer ? "the token is not one of --http-token-file"
                                      : "send the header Authorization: Bearer TOKEN");
    refusal.headers = "WWW-Authenticate: Bearer\r\n";
    return refusal;
}

// A page whose name is switched to 127.0.0.1 sends no Origin with a GET, and may read the response.
// Only Host gives it away: the page can set any header that a scraper sends.
std::optional<Response> check_host(const Head& head, const Address& listener,
                                   const config::HttpSettings& settings) {
    const std::string_view name = without_port(head.host);
    if (!listener.is_loopback_port() || !is_public_name(name) || is_listed_host(name, settings)) {
        return std::nullopt;
    }
    return problem(
        403, Code::denied,
        "any web page could ask by a name such as " + quote(name) +
            "; ask for localhost or an IP address, or have your proxy send that as Host");
}

Response preflight() {
    return {.status = 204,
            .headers =
                "Access-Control-Allow-Methods: GET, HEAD, POST, DELETE\r\n"
                "Access-Control-Allow-Headers: Authorization, Content-Type, *\r\n"
                "Access-Control-Max-Age: 600\r\n"};
}

}  // namespace procpool::http
