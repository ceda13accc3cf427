#include "http/route.hpp"

#include "http/access.hpp"
#include "http/problems.hpp"
#include "http/query.hpp"

namespace procpool::http {
namespace {

using Destination = decltype(Route::to);
using Page = PageRoute::Page;

// "/name/pool?query"
struct Target {
    explicit Target(std::string_view text) {
        if (const std::size_t mark = text.find('?'); mark != std::string_view::npos) {
            query = text.substr(mark + 1);
            text = text.substr(0, mark);
        }
        // A request by way of a proxy may have the whole URL.
        if (const std::size_t host = text.starts_with('/') ? 0 : text.find("://");
            host != 0 && host != std::string_view::npos) {
            text.remove_prefix(std::min(text.size(), text.find('/', host + 3)));
        }
        name = text.substr(0, text.find('/', 1));
        pool = text.substr(std::min(text.size(), name.size() + 1));
    }

    std::string_view name;
    std::string_view pool;
    std::string_view query;
};

Response wrong_method(std::string_view advice, std::string_view allow) {
    Response response = bad_request(405, advice);
    response.headers = allow;
    return response;
}

Destination to_page(const Head& head, PageRoute page) {
    if (head.method == Method::get || head.method == Method::head) return page;
    return wrong_method("use GET or HEAD", "Allow: GET, HEAD\r\n");
}

Destination to_call(const Head& head, const Target& target) {
    if (head.method != Method::post) {
        return wrong_method("use POST, with the request as the body", "Allow: POST\r\n");
    }
    auto options = parse_query(target.query);
    if (!options) return bad_request(400, options.problem().message);
    if (head.wants_events) options->checkout.use = pool::Use::stream;
    return CallRoute{target.pool, *options};
}

Destination among_metrics(const Head& head, const Target& target) {
    if (target.pool.empty() && (target.name == "/metrics" || target.name == "/")) {
        return to_page(head, {Page::metrics});
    }
    return bad_request(404, "there is only /metrics here");
}

Destination among_everything(const Head& head, const Target& target,
                             const config::HttpSettings& settings) {
    const auto is = [&](std::string_view name) {
        return target.name == name && target.pool.empty();
    };
    if (head.origin && head.method == Method::options) return preflight();
    if (is("/health")) return to_page(head, {Page::health});
    if (target.name == "/ready") return to_page(head, {Page::ready, target.pool});
    if (auto refusal = check_token(head, settings)) return std::move(*refusal);
    if (target.name == "/call") return to_call(head, target);
    if (is("/status")) return to_page(head, {Page::status});
    if (is("/metrics")) return to_page(head, {Page::metrics});
    return bad_request(404,
                       "the paths are /call, /call/POOL, /health, /ready, /ready/POOL, "
                       "/status and /metrics");
}

}  // namespace

Route find_route(const Head& head, Offer offer, const config::HttpSettings& settings) {
    const Target target(head.target);
    Manner manner{.http_1_0 = head.http_1_0,
                  .keep_alive = head.keep_alive && offer == Offer::everything,
                  .head_only = head.method == Method::head};
    if (offer == Offer::metrics) return {among_metrics(head, target), manner};
    if (auto refusal = check_origin(head, settings)) return {std::move(*refusal), manner};
    if (head.origin) manner.origin = *head.origin;
    return {among_everything(head, target, settings), std::move(manner)};
}

}  // namespace procpool::http
