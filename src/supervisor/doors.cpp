#include "supervisor/doors.hpp"

#include <algorithm>

namespace procpool::supervisor {

Doors::Doors(const lending::Context& context, resp::Backend& resp_backend,
             http::Backend& http_backend, const Descriptors& descriptors,
             const Listeners& listeners)
    : pools_(context.pools),
      descriptors_(descriptors),
      resp_(context, resp_backend),
      gateways_(context,
                [&listeners](const std::string& address) { return listeners.is_open(address); }),
      http_(context, http_backend, http::Offer::everything),
      scrapers_(context, http_backend, http::Offer::metrics) {}

// ---- New clients

void Doors::accept_resp(Fd client, bool admin) {
    if (!make_room(admin ? Descriptors::admin_extra : 0)) {
        return resp::Door::turn_away(std::move(client));
    }
    resp_.add(std::move(client), admin);
}

void Doors::accept_http(Fd client) {
    if (!make_room()) return http::Door::turn_away(std::move(client));
    http_.add(std::move(client));
}

void Doors::accept_at_gateway(const std::string& address, Fd client) {
    if (!make_room()) return gateways_.turn_away(address, std::move(client));
    gateways_.add(address, std::move(client));
}

// Scrapers have places of their own, so that a supervisor which is full can still be watched.
void Doors::accept_scraper(Fd client) {
    constexpr std::size_t most_scrapers = 8;
    if (scrapers_.count() == most_scrapers) scrapers_.make_room();
    scrapers_.add(std::move(client));
}

void Doors::accept_sole_client(Fd client, io::Callback left) {
    resp_.add(std::move(client), false);
    resp_.when_none_left(std::move(left));
}

// False, and counted as a refusal, if there is no room for one more client.
bool Doors::make_room(std::size_t extra_places) {
    // A gateway connection has a second descriptor, to its worker.
    const std::size_t taken = clients() + 2 * gateways_.count();
    if (taken < descriptors_.client_limit(Descriptors::weigh(pools_)) + extra_places) return true;
    // Anyone who can reach the port can connect, so an idle connection must not keep others out.
    if (http_.make_room()) return true;
    ++refused_clients_;
    return false;
}

// ---- Stopping

bool Doors::need_more_time(Time workers_gone_at, Time deadline) const {
    const Time now = io::now();
    const bool delivering = resp_.delivering() || http_.delivering() || gateways_.count() > 0;
    if (delivering && now < deadline) return true;

    // A client whose request meets a closing socket cannot tell whether it ran, so requests that
    // are on their way get time to arrive and be refused.
    const bool connected = resp_.has_callers() || http_.count() > 0;
    if (connected && now < workers_gone_at + 200ms) return true;
    // A load balancer goes on sending calls until its next check.
    return http_.called_since(now - 200ms) && now < std::min(workers_gone_at + 2s, deadline);
}

void Doors::bid_farewell() {
    resp_.bid_farewell();
    http_.bid_farewell();
}

}  // namespace procpool::supervisor
