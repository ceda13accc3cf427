#include "supervisor/supervisor.hpp"

#include <fmt/format.h>

#include <csignal>

#include "base/socket_path.hpp"
#include "io/signals.hpp"
#include "supervisor/metrics.hpp"
#include "supervisor/reports.hpp"

namespace procpool::supervisor {

Outcome Supervisor::run(Setup setup) {
    io::take_charge_of_signals();
    const Descriptors descriptors;
    const Descriptors::Weight weight = Descriptors::weigh(setup.settings);
    if (auto fits = descriptors.check(weight); !fits) return fits;
    auto launcher = worker::Launcher::load(descriptors.original_limit());
    if (!launcher) return launcher.problem();

    io::Log log(setup.detached);  // It starts a thread, so it comes after the descriptors.
    io::Loop loop;
    Supervisor supervisor(loop, log, descriptors, std::move(*launcher), setup);
    supervisor.watch_signals();
    if (supervisor.is_private_) {
        log.leave_calls_to_client();
        supervisor.doors_.accept_sole_client(std::move(setup.sole_client),
                                             [&] { supervisor.stop("its client left", {}); });
    } else if (auto listening = supervisor.listen(setup.settings); !listening) {
        return listening;
    }
    if (auto configured = supervisor.configure(setup.settings); !configured) {
        return configured;
    }
    // Only now, since a supervisor that was just killed on this socket has finished dying.
    supervisor.host_.directories.remove_abandoned();
    // Now that there is a log for its advice. A private supervisor has only one client.
    if (!supervisor.is_private_) static_cast<void>(supervisor.check_room(weight));
    supervisor.start_pools(std::move(setup.settings.pools), std::move(setup.report));
    loop.run();
    // The destructors kill what is left and remove its files. No signal may cut that short.
    io::block_operator_signals();
    return {};
}

Supervisor::Supervisor(io::Loop& loop, io::Log& log, const Descriptors& descriptors,
                       worker::Launcher launcher, Setup& setup)
    : is_private_(static_cast<bool>(setup.sole_client)),
      settings_(setup.settings.supervisor),
      descriptors_(descriptors),
      host_{loop, log, std::move(launcher)},
      edges_(loop),
      pools_(host_, [this] { finish_stopping(); }),
      budget_(loop, [this] { warn_of_shedding(); }),
      leases_(loop, budget_),
      listeners_(loop, std::move(setup.inherited), settings_),
      pool_addresses_(listeners_, host_,
                      [this](const std::string& address, Fd client) {
                          doors_.accept_at_gateway(address, std::move(client));
                      }),
      reloader_(context(), *this, pool_addresses_, std::move(setup.load)),
      doors_(context(), *this, *this, descriptors_, listeners_),
      last_kept_calls_(loop, [this] { await_kept_calls(); }),
      last_calls_(loop, [this] { stop_pools(); }),
      last_replies_(loop, [this] { finish_stopping(); }) {
    budget_.include(host_.rooms);
}

lending::Context Supervisor::context() {
    return {host_.loop, edges_, host_.log, pools_, budget_, leases_, keeper_};
}

// ---- Starting

Outcome Supervisor::listen(const config::Settings& settings) {
    const auto admin = Address::from_path(admin_socket_path(settings_.socket));
    if (!admin) return admin.problem();
    Outcome done = lock_.acquire(settings_.socket);
    // The admin socket first, so that whoever sees the other can count on both.
    const auto accept_as = [this](bool is_admin) {
        return [this, is_admin](Fd client) { doors_.accept_resp(std::move(client), is_admin); };
    };
    if (done) done = listeners_.open(*admin, accept_as(true), io::Access{.mode = 0600});
    if (done) done = listeners_.open(*Address::from_path(settings_.socket), accept_as(false));
    if (!done) return done;
    done = listeners_.open(settings_.metrics_listen,
                           [this](Fd client) { doors_.accept_scraper(std::move(client)); });
    if (!done) return done.problem().within("--metrics-listen");
    done = listeners_.open(settings_.http.address,
                           [this](Fd client) { doors_.accept_http(std::move(client)); });
    if (!done) return done.problem().within("--http");
    for (const config::PoolSettings& pool : settings.pools) {
        if (done) done = pool_addresses_.open(pool);
    }
    return done ? listeners_.check_all_taken() : done;
}

Outcome Supervisor::check_room(Descriptors::Weight weight) {
    if (auto fits = descriptors_.check(weight); !fits) return fits;
    if (const auto safe = descriptors_.check_reserve(weight); !safe) {
        host_.log.event(
            {.level = io::Level::warn, .event = "hint", .message = safe.problem().message});
    }
    return {};
}

Outcome Supervisor::configure(const config::Settings& settings) {
    if (auto opened = host_.log.configure(settings.supervisor); !opened) return opened;
    if (auto opened = keeper_.configure(settings); !opened) return opened;
    settings_ = settings.supervisor;
    token_watch_.restart();
    budget_.set_limit(settings_.max_buffered);
    return {};
}

void Supervisor::start_pools(std::vector<config::PoolSettings> settings,
                             std::function<bool(const Outcome&)> report) {
    for (config::PoolSettings& pool : settings) pools_.add(std::move(pool));
    startup_.emplace(host_.log, pools_, settings_.socket,
                     [this, report = std::move(report)](const Outcome& outcome) {
                         if (report && !report(outcome)) stop("the start failed", {});
                     });
}

void Supervisor::watch_signals() {
    // The images of php-fpm and nginx stop their program with SIGQUIT.
    for (const auto& [number, name] :
         {std::pair(SIGTERM, "SIGTERM"), {SIGINT, "SIGINT"}, {SIGQUIT, "SIGQUIT"}}) {
        signals_.emplace_back(host_.loop, number, [this, cause = name] {
            // A second signal ends the loop at once. The destructors then kill the workers.
            if (stopping_) {
                host_.directories.set_deadline(io::now());
                host_.loop.stop();
            }
            stop(cause, {});
        });
    }
    signals_.emplace_back(host_.loop, SIGUSR1, [this] {
        if (const auto opened = host_.log.configure(settings_); !opened) {
            host_.log.event(
                {.level = io::Level::error, .event = "limit", .message = opened.problem().message});
        }
    });
    // Scripts that were written for php-fpm reload with SIGUSR2.
    for (const int number : {SIGHUP, SIGUSR2}) {
        signals_.emplace_back(host_.loop, number, [this] {
            if (!is_private_) reloader_.request("", {});
        });
    }
}

// ---- Running

void Supervisor::resize(lending::RunningPool& pool, std::size_t size, std::size_t max_overflow,
                        lending::Done done) {
    Descriptors::Weight weight;
    for (const auto& each : pools_.list()) {
        const std::size_t capacity =
            each.get() == &pool ? size + max_overflow : each->state().rules().capacity();
        weight = weight + Descriptors::weigh(each->settings(), capacity);
    }
    if (const auto fits = check_room(weight); !fits) return done(fits);
    host_.log.event({.level = io::Level::info,
                     .event = "resize",
                     .pool = pool.name(),
                     .message = fmt::format("size {}, max overflow {}", size, max_overflow)});
    pool.resize(size, max_overflow);
    pool.await_established(std::move(done));
}

void Supervisor::reload(std::string pool, Ended ended) {
    reloader_.request(std::move(pool), std::move(ended));
}

std::vector<io::Fields> Supervisor::calls() const { return report_calls(pools_); }

io::Background::Job Supervisor::metrics(Text done) {
    const auto render = [this, done = std::move(done)] {
        done(render_metrics(pools_, keeper_, host_.census,
                            {.clients = doors_.clients(),
                             .buffered_bytes = budget_.held(),
                             .refused_clients = doors_.refused_clients(),
                             .lost_log_lines = host_.log.lost(),
                             .lost_events = doors_.lost_events(),
                             .longest_turn = host_.loop.longest_turn(),
                             .last_reload = reloader_.last()}));
    };
    // Measuring the workers takes a while, and scrapes may come in floods.
    if (io::now() < measured_for_metrics_ + 1s) {
        render();
        return {};
    }
    std::vector<pid_t> pids;
    for (const auto& pool : pools_.list()) {
        std::ranges::copy(pool->crew().pids(), std::back_inserter(pids));
    }
    return report_after_reading(std::move(pids), worker::Census::Detail::resident, [this, render] {
        measured_for_metrics_ = io::now();
        render();
    });
}

// One reading can answer very many clients.
io::Background::Job Supervisor::report_after_reading(std::vector<pid_t> pids,
                                                     worker::Census::Detail detail,
                                                     io::Callback report) {
    return host_.census.await_reading(std::move(pids), detail, [this, report = std::move(report)] {
        report();
        budget_.enforce();
    });
}

io::Fields Supervisor::status(const lending::RunningPool& pool) const {
    return report_status(pool, keeper_);
}

io::Background::Job Supervisor::workers(std::shared_ptr<lending::RunningPool> pool, Workers done) {
    return report_after_reading(
        pool->crew().pids(), worker::Census::Detail::proportional,
        [this, pool, done = std::move(done)] { done(report_workers(*pool, host_.census)); });
}

void Supervisor::warn_of_shedding() {
    if (!shedding_warnings_.allows(io::now())) return;
    host_.log.event({.level = io::Level::warn,
                     .event = "limit",
                     .message = "--max-buffered was reached, so memory was freed from the clients "
                                "that had been inactive longest"});
}

// ---- Stopping

void Supervisor::stop(std::string_view cause, io::Callback stopped) {
    if (stopped) on_stopped_.push_back(std::move(stopped));
    if (std::exchange(stopping_, true)) return;
    host_.log.event({.level = io::Level::info, .event = "stopping", .message = cause});
    systemd::notify_stopping();
    reloader_.stop();
    keeper_.stop_starting();
    kept_deadline_ = io::now() + settings_.shutdown_timeout;
    await_kept_calls();
}

// Other calls are still served, since one long kept call must not make every caller wait.
void Supervisor::await_kept_calls() {
    const bool waits = keeper_.running() > 0 && io::now() < kept_deadline_;
    waits ? last_kept_calls_.set_after(5ms) : stop_serving();
}

void Supervisor::stop_serving() {
    refusing_ = true;
    keeper_.stop_waiting();
    stop_deadline_ = io::now() + settings_.shutdown_timeout;
    // No restart waits for a private supervisor, and no other may ever come to remove its files.
    if (!is_private_) host_.directories.set_deadline(stop_deadline_);
    const Address& http = settings_.http.address;
    if (http && listeners_.at(http.text()).leave_to_next_supervisor()) {
        serve_http_until_ = io::now() + settings_.shutdown_timeout / 2;
    }
    pool_addresses_.leave_to_next_supervisor();
    stop_pools();
}

// In a restart behind an inherited listener, the HTTP clients that were let in are still served.
void Supervisor::stop_pools() {
    if (io::now() < serve_http_until_ && doors_.http_in_use()) return last_calls_.set_after(5ms);
    doors_.stop();
    pools_.stop_all(stop_deadline_);
    leases_.end_stopped();
}

// The workers are gone, but replies may still be on their way out, and requests on their way in.
void Supervisor::finish_stopping() {
    // The outcomes of the calls that the deadline ended have a second more to reach the disk.
    if (!keeper_.settled() && io::now() < stop_deadline_ + 1s) return last_replies_.set_after(1ms);
    keeper_.close();
    workers_gone_at_ = std::min(workers_gone_at_, io::now());
    for (const io::Callback& stopped : std::exchange(on_stopped_, {})) stopped();
    // One quiet turn is not enough: the replies to STOP have yet to be written, and if we stalled,
    // requests lie unread.
    quiet_turns_ = doors_.need_more_time(workers_gone_at_, stop_deadline_) ? 0 : quiet_turns_ + 1;
    if (quiet_turns_ < 2) return last_replies_.set_after(1ms);
    doors_.bid_farewell();
    host_.loop.stop();
}

}  // namespace procpool::supervisor
