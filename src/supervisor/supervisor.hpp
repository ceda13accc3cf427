#pragma once

#include <list>
#include <memory>

#include "io/operator_signal.hpp"
#include "supervisor/descriptors.hpp"
#include "supervisor/doors.hpp"
#include "supervisor/listeners.hpp"
#include "supervisor/reloader.hpp"
#include "supervisor/socket_lock.hpp"
#include "supervisor/startup.hpp"
#include "supervisor/token_watch.hpp"

namespace procpool::supervisor {

// Owns everything, and decides when it begins and ends.
class Supervisor final : Pinned, resp::Backend, http::Backend, Reloader::Target {
public:
    struct Setup {
        config::Settings settings;
        Reloader::Load load{};  // The settings afresh, for a reload. It runs on another thread.
        systemd::Sockets inherited{};
        // A private supervisor has this one client in place of a socket, and stops when it leaves.
        Fd sole_client{};
        bool detached = false;  // Its stderr then goes wherever the log does.
        // Told when every pool is established, or as soon as one cannot be. If it returns false,
        // the supervisor stops.
        std::function<bool(const Outcome&)> report{};
    };

    // Returns when the supervisor has stopped and nothing of it is left.
    static Outcome run(Setup setup);

private:
    Supervisor(io::Loop& loop, io::Log& log, const Descriptors& descriptors,
               worker::Launcher launcher, Setup& setup);

    // For the doors.
    [[nodiscard]] bool stopping() const override { return stopping_; }
    [[nodiscard]] bool refusing() const override { return refusing_; }
    [[nodiscard]] std::vector<io::Fields> calls() const override;
    io::Background::Job metrics(Text done) override;
    [[nodiscard]] io::Fields status(const lending::RunningPool& pool) const override;
    io::Background::Job workers(std::shared_ptr<lending::RunningPool> pool, Workers done) override;
    void resize(lending::RunningPool& pool, std::size_t size, std::size_t max_overflow,
                lending::Done done) override;
    void reload(std::string pool, Ended ended) override;
    void stop(std::string_view cause, io::Callback stopped) override;

    // For the reloader.
    [[nodiscard]] const config::SupervisorSettings& settings() const override { return settings_; }
    Outcome check_room(Descriptors::Weight weight) override;
    Outcome configure(const config::Settings& settings) override;

    lending::Context context();
    Outcome listen(const config::Settings& settings);
    void start_pools(std::vector<config::PoolSettings> settings,
                     std::function<bool(const Outcome&)> report);
    void watch_signals();
    io::Background::Job report_after_reading(std::vector<pid_t> pids, worker::Census::Detail detail,
                                             io::Callback report);
    void warn_of_shedding();
    void await_kept_calls();
    void stop_serving();
    void stop_pools();
    void finish_stopping();

    const bool is_private_;  // It has a sole client, such as `map`.
    config::SupervisorSettings settings_;
    Descriptors descriptors_;
    SocketLock lock_;  // Held until every process and socket is gone.
    std::list<io::OperatorSignal> signals_;
    worker::Host host_;
    io::Edges edges_;
    lending::Pools pools_;
    lending::Budget budget_;
    lending::Leases leases_;
    lending::Keeper keeper_{host_.loop, host_.log, pools_};
    Listeners listeners_;
    PoolAddresses pool_addresses_;
    Reloader reloader_;
    TokenWatch token_watch_{host_.loop, host_.log, settings_.http};
    std::optional<Startup> startup_;

    Doors doors_;
    io::Throttle shedding_warnings_;
    bool stopping_ = false;
    bool refusing_ = false;
    int quiet_turns_ = 0;  // In a row, since the workers have gone.
    Time measured_for_metrics_ = Time::min();
    Time kept_deadline_ = forever;
    Time serve_http_until_ = Time::min();
    Time workers_gone_at_ = forever;
    Time stop_deadline_ = forever;
    std::vector<io::Callback> on_stopped_;
    io::Timer last_kept_calls_;
    io::Timer last_calls_;
    io::Timer last_replies_;
};

}  // namespace procpool::supervisor
