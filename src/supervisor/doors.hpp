#pragma once

#include "gateway/door.hpp"
#include "http/door.hpp"
#include "resp/door.hpp"
#include "supervisor/descriptors.hpp"
#include "supervisor/listeners.hpp"

namespace procpool::supervisor {

// All the doors. They share one limit on clients, and a stop waits for the clients of all of them.
class Doors : Pinned {
public:
    Doors(const lending::Context& context, resp::Backend& resp_backend, http::Backend& http_backend,
          const Descriptors& descriptors, const Listeners& listeners);

    // These three turn the client away if there is no room for it.
    void accept_resp(Fd client, bool admin);
    void accept_http(Fd client);
    void accept_at_gateway(const std::string& address, Fd client);
    // A client of --metrics-listen.
    void accept_scraper(Fd client);
    // The one client of a private supervisor.
    void accept_sole_client(Fd client, io::Callback left);

    [[nodiscard]] bool http_in_use() const { return http_.in_use(io::now() - 200ms); }
    // Just before the pools stop.
    void stop() { gateways_.stop(); }
    // Whether the supervisor should stay a little longer, though its last worker is gone.
    [[nodiscard]] bool need_more_time(Time workers_gone_at, Time deadline) const;
    // Just before the supervisor exits.
    void bid_farewell();

    [[nodiscard]] std::size_t clients() const { return resp_.count() + http_.count(); }
    [[nodiscard]] std::uint64_t refused_clients() const { return refused_clients_; }
    [[nodiscard]] std::uint64_t lost_events() const { return resp_.lost_events(); }

private:
    bool make_room(std::size_t extra_places = 0);

    const lending::Pools& pools_;
    const Descriptors& descriptors_;
    resp::Door resp_;
    gateway::Door gateways_;
    http::Door http_;
    http::Door scrapers_;
    std::uint64_t refused_clients_ = 0;
};

}  // namespace procpool::supervisor
