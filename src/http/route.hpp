#pragma once

#include <variant>

#include "http/head.hpp"
#include "http/response.hpp"
#include "lending/call.hpp"
#include "lending/checks.hpp"
#include "lending/leases.hpp"

namespace procpool::http {

// What a listener is for: --http, or --metrics-listen.
enum class Offer { everything, metrics };

struct PageRoute {
    enum class Page { health, ready, status, metrics };
    Page page;
    std::string pool{};  // Empty for all.
    lending::ColdPool cold = lending::ColdPool::not_ready;
    const config::Token* token = nullptr;  // Only its pools are shown.
};

struct CallRoute {
    std::string pool;  // Empty for the default.
    lending::CallOptions options;
};

// To /leases or /leases/POOL.
struct NewLeaseRoute : CallRoute {};

// To /leases/TOKEN.
struct LeaseRoute {
    lending::LeaseKey key;
    const config::Token* token = nullptr;  // It may use only the leases of its pools.
    bool gives_back = false;
    lending::CallOptions options{};
};

// To /calls/TOKEN.
struct KeptRoute {
    std::string token;
    bool cancels = false;
    Duration patience{};
};

// What a request asks for and may have; or else, its response.
struct Route {
    std::variant<Response, PageRoute, CallRoute, KeptRoute, NewLeaseRoute, LeaseRoute> to;
    Manner manner;
};

Route find_route(const Head& head, Offer offer, const config::SupervisorSettings& settings);

}  // namespace procpool::http
