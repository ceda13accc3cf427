#include "http/route.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "config/resolve.hpp"
#include "http/access.hpp"
#include "http/percent.hpp"
#include "http/problems.hpp"
#include "http/query.hpp"
#include "lending/keeping/application.hpp"

namespace procpool::http {
namespace {

using Destination = decltype(Route::to);
using Page = PageRoute::Page;

// "/name/pool?query"
struct Target {
    std::string name;
    std::string pool;
    std::string_view query;
};

Result<Target> parse_target(std::string_view text) {
    std::string_view query;
    if (const std::size_t mark = text.find('?'); mark != std::string_view::npos) {
        query = text.substr(mark + 1);
        text = text.substr(0, mark);
    }
    // A request by way of a proxy may have the whole URL.
    if (const std::size_t host = text.starts_with('/') ? 0 : text.find("://");
        host != 0 && host != std::string_view::npos) {
        const std::size_t path = text.find('/', host + 3);
        text = path == std::string_view::npos ? "/" : text.substr(path);
    }
    const std::size_t end = std::min(text.size(), text.find('/', 1));
    auto name = percent_decode(text.substr(0, end));
    if (!name) return name.problem();
    auto pool = percent_decode(text.substr(std::min(text.size(), end + 1)));
    if (!pool) return pool.problem();
    return Target{std::move(*name), std::move(*pool), query};
}

Response wrong_method(std::string_view advice, std::string_view allow) {
    Response response = bad_request(405, advice);
    response.headers = allow;
    return response;
}

Destination to_page(const Head& head, PageRoute page) {
    if (head.method == Method::get || head.method == Method::head) return page;
    return wrong_method("use GET or HEAD", "Allow: GET, HEAD\r\n");
}

Destination to_call(const Head& head, const Target& target, const config::Token* token) {
    if (head.method != Method::post) {
        return wrong_method("use POST, with the request as the body", "Allow: POST\r\n");
    }
    auto options = parse_query(target.query);
    if (!options) return bad_request(400, options.problem().message);
    CallRoute route{target.pool, std::move(*options)};
    if (token == nullptr) return route;
    if (!token->pools.empty() && route.pool.empty()) {
        route.pool = token->pools.size() == 1 ? token->pools[0] : config::default_pool;
    }
    // The same whether that pool exists or not, so that it tells nothing of other callers' pools.
    if (!token->allows(route.pool)) {
        return problem(403, Code::denied, "this token is not for pool " + quote(route.pool));
    }
    route.options.about.caller = token->name;
    if (token->name.empty()) route.options.nameless_token = token->secret;
    return route;
}

Destination to_new_lease(const Head& head, const Target& target, const config::Token* token) {
    if (head.method != Method::post) return wrong_method("use POST", "Allow: POST\r\n");
    Destination destination = to_call(head, target, token);
    auto* call = std::get_if<CallRoute>(&destination);
    if (call == nullptr) return destination;
    if (call->options.timeout || !call->options.about.parameters.list().empty()) {
        return bad_request(400,
                           "taking a lease has only the options wait, nowait, key and priority");
    }
    return NewLeaseRoute{std::move(*call)};
}

Destination to_lease(const Head& head, const Target& target, const config::Token* token) {
    LeaseRoute route{
        {target.pool, token != nullptr ? token->name : ""}, token, head.method == Method::erase};
    if (route.gives_back) return route;
    if (head.method != Method::post) {
        return wrong_method("use POST or DELETE", "Allow: POST, DELETE\r\n");
    }
    auto options = parse_query(target.query);
    if (!options) return bad_request(400, options.problem().message);
    const pool::Checkout& checkout = options->checkout;
    if (checkout.key || checkout.patience.kind != pool::Patience::Kind::usual ||
        checkout.priority != pool::Priority::normal) {
        return bad_request(
            400, "wait, nowait, key and priority are for taking a lease, not for its calls");
    }
    route.options = std::move(*options);
    route.options.about.caller = route.key.caller;
    return route;
}

// As opposed to the name of a pool.
bool is_lease_token(std::string_view word) {
    return word.size() == 32 &&
           word.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

Destination to_kept_call(const Head& head, const Target& target, const config::Token* token) {
    if (token != nullptr && !token->allows(lending::pool_of_token(target.pool))) {
        return problem(404, Code::no_call, "no such call in the pools of this token");
    }
    if (head.method == Method::erase) return KeptRoute{target.pool, true};
    if (head.method != Method::get && head.method != Method::head) {
        return wrong_method("use GET or DELETE", "Allow: GET, HEAD, DELETE\r\n");
    }
    const auto options = parse_query(target.query);
    if (!options) return bad_request(400, options.problem().message);
    return KeptRoute{target.pool, false, options->checkout.patience.limit};
}

// The rest of the query is ignored, since checks add their own to get past caches.
Destination to_ready(const Head& head, const Target& target) {
    const bool cold_is_ready = std::ranges::count(split(target.query, '&'), "cold=ok") > 0;
    return to_page(head, {Page::ready, target.pool,
                          cold_is_ready ? lending::ColdPool::ready : lending::ColdPool::not_ready});
}

Destination among_metrics(const Head& head, const Target& target,
                          const config::SupervisorSettings& settings) {
    if (target.pool.empty() && (target.name == "/metrics" || target.name == "/")) {
        auto refusal = check_host(head, settings.metrics_listen, settings.http);
        return refusal ? std::move(*refusal) : to_page(head, {Page::metrics});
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
    if (target.name == "/ready") return to_ready(head, target);
    const auto checked = check_token(head, settings);
    if (!checked) return checked.problem();
    const config::Token* token = *checked;
    if (target.name == "/call") return to_call(head, target, token);
    if (target.name == "/calls" && !target.pool.empty()) return to_kept_call(head, target, token);
    if (target.name == "/leases") {
        const bool exists =
            is_lease_token(target.pool) || (head.method == Method::erase && !target.pool.empty());
        return exists ? to_lease(head, target, token) : to_new_lease(head, target, token);
    }
    if (is("/metrics") && token != nullptr && !token->pools.empty()) {
        return problem(403, Code::denied,
                       "/metrics tells of every pool, and this token is for some");
    }
    if (is("/status") || is("/metrics")) {
        auto refusal =
            settings.tokens.empty() ? check_host(head, settings.address, settings) : std::nullopt;
        if (refusal) return std::move(*refusal);
        return to_page(head,
                       {.page = is("/status") ? Page::status : Page::metrics, .token = token});
    }
    return bad_request(
        404,
        "the paths are /call, /call/POOL, /calls/TOKEN, /leases, /leases/POOL, /leases/TOKEN, "
        "/health, /ready, /ready/POOL, /status and /metrics");
}

}  // namespace

Route find_route(const Head& head, Offer offer, const config::SupervisorSettings& settings) {
    const auto target = parse_target(head.target);
    Manner manner{.http_1_0 = head.http_1_0,
                  .keep_alive = head.keep_alive && offer == Offer::everything,
                  .head_only = head.method == Method::head};
    if (!target) return {bad_request(400, target.problem().within("the path").message), manner};
    if (offer == Offer::metrics) return {among_metrics(head, *target, settings), manner};
    if ((target->name == "/call" || target->name == "/leases") && head.method == Method::post) {
        const bool fit = !head.request_id.empty() && lending::check_id(head.request_id);
        manner.id = fit ? head.request_id : lending::fresh_id();
    }
    if (auto refusal = check_origin(head, settings.http)) return {std::move(*refusal), manner};
    if (head.origin && head.origin != "null") manner.origin = *head.origin;
    return {among_everything(head, *target, settings.http), std::move(manner)};
}

}  // namespace procpool::http
