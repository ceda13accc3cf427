#include "supervisor/supervisor.hpp"

#include <fmt/format.h>

#include <csignal>

#include "base/socket_path.hpp"
#include "supervisor/metrics.hpp"
#include "supervisor/reports.hpp"

namespace procpool::supervisor {
namespace {

std::size_t count_workers(const config::Settings& settings) {
    std::size_t workers = 0;
    for (const config::PoolSettings& pool : settings.pools) {
        workers += Descriptors::weigh(pool, pool.rules.capacity());
    }
    return workers;
}

}  // namespace

Outcome Supervisor::run(io::Log& log, Setup setup) {
    io::take_charge_of_signals();
    const Descriptors descriptors;
    if (auto fits = descriptors.check(count_workers(setup.settings)); !fits) return fits;
    auto launcher = worker::Launcher::load(descriptors.original_limit());
    if (!launcher) return launcher.problem();

    io::Loop loop;
    Supervisor supervisor(loop, log, descriptors, std::move(*launcher), setup);
    supervisor.watch_signals(!setup.sole_client);
    if (setup.sole_client) {
        supervisor.clients_.add(std::move(setup.sole_client), false);
        supervisor.clients_.when_none_left([&] { supervisor.stop("its client left", {}); });
    } else if (auto listening = supervisor.listen(setup.settings); !listening) {
        return listening;
    }
    if (auto configured = supervisor.configure(setup.settings.supervisor); !configured) {
        return configured;
    }
    supervisor.start_pools(std::move(setup.settings.pools), std::move(setup.report));
    loop.run();
    return {};
}

Supervisor::Supervisor(io::Loop& loop, io::Log& log, const Descriptors& descriptors,
                       worker::Launcher launcher, Setup& setup)
    : settings_(setup.settings.supervisor),
      descriptors_(descriptors),
      host_{loop, log, std::move(launcher)},
      edges_(loop),
      pools_(host_, [this] { finish_stopping(); }),
      budget_(loop, [this] { warn_of_shedding(); }),
      leases_(loop, budget_),
      listeners_(loop, std::move(setup.inherited), settings_),
      pool_addresses_(listeners_, host_,
                      [this](const std::string& address, Fd client) {
                          accept_at_gateway(address, std::move(client));
                      }),
      reloader_(context(), *this, pool_addresses_, std::move(setup.load)),
      clients_(context(), *this),
      gateways_(context(),
                [this](const std::string& address) { return listeners_.is_open(address); }),
      http_clients_(context(), *this, http::Offer::everything),
      scrapers_(context(), *this, http::Offer::metrics),
      last_replies_(loop, [this] { finish_stopping(); }) {}

lending::Context Supervisor::context() {
    return {host_.loop, edges_, host_.log, pools_, budget_, leases_};
}

// ---- Starting

Outcome Supervisor::listen(const config::Settings& settings) {
    const auto admin = Address::from_path(admin_socket_path(settings_.socket));
    if (!admin) return admin.problem();
    Outcome done = lock_.acquire(settings_.socket);
    // The admin socket first, so that whoever sees the other can count on both.
    const auto accept_as = [this](bool is_admin) {
        return [this, is_admin](Fd client) { accept(std::move(client), is_admin); };
    };
    if (done) done = listeners_.open(*admin, accept_as(true), io::Access{.mode = 0600});
    if (done) done = listeners_.open(*Address::from_path(settings_.socket), accept_as(false));
    if (!done) return done;
    done = listeners_.open(settings_.metrics_listen,
                           [this](Fd client) { accept_scraper(std::move(client)); });
    if (!done) return done.problem().within("--metrics-listen");
    done = listeners_.open(settings_.http.address,
                           [this](Fd client) { accept_http(std::move(client)); });
    if (!done) return done.problem().within("--http");
    for (const config::PoolSettings& pool : settings.pools) {
        if (done) done = pool_addresses_.open(pool);
    }
    return done ? listeners_.check_all_taken() : done;
}

Outcome Supervisor::check_room(const config::Settings& settings) const {
    return descriptors_.check(count_workers(settings));
}

Outcome Supervisor::configure(const config::SupervisorSettings& settings) {
    if (auto opened = host_.log.configure(settings); !opened) return opened;
    settings_ = settings;
    budget_.set_limit(settings.max_buffered);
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

void Supervisor::watch_signals(bool reloads) {
    for (const auto& [number, name] : {std::pair(SIGTERM, "SIGTERM"), {SIGINT, "SIGINT"}}) {
        signals_.emplace_back(host_.loop, number, [this, cause = name] {
            // The second time, workers are killed as what owns them is destroyed.
            if (stopping_) host_.loop.stop();
            stop(cause, {});
        });
    }
    signals_.emplace_back(host_.loop, SIGUSR1, [this] {
        if (const auto opened = host_.log.configure(settings_); !opened) {
            host_.log.event(
                {.level = io::Level::error, .event = "limit", .message = opened.problem().message});
        }
    });
    signals_.emplace_back(host_.loop, SIGHUP, [this, reloads] {
        if (reloads) reloader_.request("", {});
    });
}

// ---- Running

void Supervisor::accept(Fd client, bool admin) {
    if (!has_room(admin ? Descriptors::admin_extra : 0))
        return resp::Door::turn_away(std::move(client));
    clients_.add(std::move(client), admin);
}

void Supervisor::accept_at_gateway(const std::string& address, Fd client) {
    if (!has_room(0)) return gateways_.turn_away(address, std::move(client));
    gateways_.add(address, std::move(client));
}

void Supervisor::accept_http(Fd client) {
    has_room(0) ? http_clients_.add(std::move(client)) : http::Door::turn_away(std::move(client));
}

// Scrapers have places of their own, so that a supervisor which is full can still be watched.
void Supervisor::accept_scraper(Fd client) {
    constexpr std::size_t most_scrapers = 8;
    if (scrapers_.count() == most_scrapers) scrapers_.make_room();
    scrapers_.add(std::move(client));
}

bool Supervisor::has_room(std::size_t extra) {
    // A gateway connection has a second descriptor, to its worker.
    const std::size_t taken = clients_.count() + http_clients_.count() + 2 * gateways_.count();
    if (taken < descriptors_.client_limit(most_workers()) + extra) return true;
    // Anyone who can reach the port can connect, so an idle connection must not keep others out.
    if (http_clients_.make_room()) return true;
    ++refused_clients_;
    return false;
}

std::size_t Supervisor::most_workers() const {
    std::size_t workers = 0;
    for (const auto& pool : pools_.list()) {
        workers += Descriptors::weigh(pool->settings(), pool->state().rules().capacity());
    }
    return workers;
}

void Supervisor::resize(lending::RunningPool& pool, std::size_t size, std::size_t max_overflow,
                        lending::Done done) {
    const std::size_t others =
        most_workers() - Descriptors::weigh(pool.settings(), pool.state().rules().capacity());
    const std::size_t own = Descriptors::weigh(pool.settings(), size + max_overflow);
    if (const auto fits = descriptors_.check(others + own); !fits) return done(fits);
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

std::string Supervisor::metrics() const {
    return render_metrics(pools_, {.clients = clients_.count() + http_clients_.count(),
                                   .buffered_bytes = budget_.held(),
                                   .refused_clients = refused_clients_,
                                   .lost_log_lines = host_.log.lost(),
                                   .lost_events = clients_.lost_events()});
}

io::Fields Supervisor::status(const lending::RunningPool& pool) const {
    return report_status(pool);
}

io::Background::Job Supervisor::workers(std::shared_ptr<lending::RunningPool> pool, Workers done) {
    const auto report = [this, pool, done = std::move(done)] {
        done(report_workers(*pool, pools_.gauge(), pss_));
    };
    // One reading after the other, and dropping the job gives up both.
    const auto second = std::make_shared<io::Background::Job>();
    const auto first = pools_.gauge().await_reading([this, pool = std::move(pool), report, second] {
        *second = pss_.await_reading(pool->crew().workers(), report);
    });
    return std::make_shared<std::pair<io::Background::Job, io::Background::Job>>(first, second);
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
    stop_deadline_ = io::now() + settings_.shutdown_timeout;
    reloader_.stop();
    if (const Address& http = settings_.http.address)
        listeners_.at(http.text()).leave_to_successor();
    pool_addresses_.leave_to_successor();
    gateways_.stop();
    pools_.stop_all(stop_deadline_);
}

// The workers are gone, but replies may still be on their way out, and requests on their way in.
void Supervisor::finish_stopping() {
    const Time now = io::now();
    const bool first_time = workers_gone_at_ == forever;
    workers_gone_at_ = std::min(workers_gone_at_, now);
    for (const io::Callback& stopped : std::exchange(on_stopped_, {})) stopped();
    const bool delivering =
        clients_.delivering() || http_clients_.delivering() || gateways_.count() > 0;
    if (first_time || (delivering && now < stop_deadline_) || expects_requests(now)) {
        return last_replies_.set_after(1ms);
    }
    clients_.bid_farewell();
    http_clients_.bid_farewell();
    host_.loop.stop();
}

// A request that meets a closing socket cannot tell whether it ran. One that is refused can.
bool Supervisor::expects_requests(Time now) const {
    const bool connected = clients_.has_callers() || http_clients_.count() > 0;
    if (connected && now < workers_gone_at_ + 200ms) return true;
    // A load balancer goes on sending calls until its next check.
    return http_clients_.called_since(now - 200ms) &&
           now < std::min(workers_gone_at_ + 2s, stop_deadline_);
}

}  // namespace procpool::supervisor
