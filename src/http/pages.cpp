#include "http/pages.hpp"

#include "base/text.hpp"
#include "http/problems.hpp"
#include "io/json.hpp"
#include "lending/checks.hpp"

namespace procpool::http {
namespace {

Response ready(const PageRoute& route, const lending::Pools& pools, const Backend& backend) {
    const std::string& name = route.pool;
    // This needs no token, so it does not name the pools that there are.
    if (!name.empty() && !pools.find(name)) {
        return problem(404, Code::no_pool, "there is no pool " + quote(name));
    }
    if (backend.stopping()) return problem(503, Code::stopping, "the supervisor is stopping");
    for (const auto& pool : pools.list()) {
        if (!name.empty() && pool->name() != name) continue;
        if (const Outcome is_ready = lending::check_ready(*pool, route.cold); !is_ready) {
            return problem(503, Code::unavailable, is_ready.problem().message);
        }
    }
    return {.type = "text/plain", .body = "ready\n"};
}

Response status(const config::Token* token, const lending::Pools& pools, const Backend& backend) {
    std::string objects;
    for (const auto& pool : pools.list()) {
        if (token != nullptr && !token->allows(pool->name())) continue;
        io::Fields fields = backend.status(*pool);
        for (auto& [key, value] : fields) {
            if (!key.starts_with("last_error")) continue;
            value = pool->records().discreet_last_error();
        }
        fields.emplace(fields.begin(), "pool", pool->name());
        objects.append(objects.empty() ? "" : ",").append(io::report_to_json(fields));
    }
    return {.type = "application/json", .body = "[" + objects + "]\n"};
}

}  // namespace

Response render_page(const PageRoute& route, const lending::Pools& pools, const Backend& backend) {
    switch (route.page) {
        case PageRoute::Page::ready: return ready(route, pools, backend);
        case PageRoute::Page::status: return status(route.token, pools, backend);
        case PageRoute::Page::metrics:
        case PageRoute::Page::health: break;
    }
    return {.type = "text/plain", .body = "ok\n"};
}

}  // namespace procpool::http
