#pragma once

#include <list>
#include <memory>

#include "server/clients.hpp"
#include "server/descriptors.hpp"
#include "server/gateways.hpp"
#include "server/metrics_server.hpp"
#include "server/reloader.hpp"
#include "server/socket_lock.hpp"

namespace procpool::server {

// Each pool's capacity, and its one successor.
std::size_t most_workers(const config::Settings& settings);

// Owns everything, and decides when it begins and ends.
class Supervisor : Pinned {
public:
    struct Setup {
        config::Settings settings;
        Reloader::Load load{};  // The settings afresh, for a reload.
        systemd::Sockets inherited{};
        // A private supervisor has this one client in place of a socket, and stops when it leaves.
        Fd sole_client{};
        // Told when every pool is established, or as soon as one cannot be. If it returns false,
        // the supervisor stops.
        std::function<bool(const Outcome&)> report{};
    };

    // Returns when the supervisor has stopped and nothing of it is left.
    static Outcome run(io::Log& log, Setup setup);

    // `stopped` is called once the last worker is gone.
    void stop(std::string_view cause, io::Callback stopped = {});
    void resize(RunningPool& pool, std::size_t size, std::size_t max_overflow, Done done);
    // The settings that can change while it runs.
    Outcome configure(const config::SupervisorSettings& settings);
    [[nodiscard]] std::string metrics() const;

    [[nodiscard]] bool stopping() const { return stopping_; }
    [[nodiscard]] const config::SupervisorSettings& settings() const { return settings_; }
    [[nodiscard]] const Descriptors& descriptors() const { return descriptors_; }
    io::Loop& loop() { return host_.loop; }
    io::Log& log() { return host_.log; }
    Pools& pools() { return pools_; }
    Clients& clients() { return clients_; }
    Gateways& gateways() { return gateways_; }
    Reloader& reloader() { return reloader_; }

private:
    Supervisor(io::Loop& loop, io::Log& log, const Descriptors& descriptors,
               worker::Launcher launcher, Setup& setup);

    Outcome listen(const config::Settings& settings);
    void start_pools(std::vector<config::PoolSettings> settings,
                     std::function<bool(const Outcome&)> report);
    void watch_signals(bool reloads);
    void accept(Fd client, bool admin);
    bool has_room(std::size_t extra);
    [[nodiscard]] std::size_t most_workers() const;
    void finish_stopping();

    config::SupervisorSettings settings_;
    Descriptors descriptors_;
    SocketLock lock_;  // Held until every process and socket is gone.
    std::list<io::Signal> signals_;
    worker::Host host_;
    io::Edges edges_;
    Pools pools_;
    Listeners listeners_;
    Reloader reloader_;
    Clients clients_;
    Gateways gateways_;
    MetricsServer metrics_server_;
    io::Listener socket_;
    io::Listener admin_socket_;

    std::uint64_t refused_clients_ = 0;
    bool stopping_ = false;
    Time workers_gone_at_ = forever;
    Time stop_deadline_ = forever;
    std::vector<io::Callback> on_stopped_;
    io::Timer last_replies_;
};

}  // namespace procpool::server
