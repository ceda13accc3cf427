#include "server/supervisor.hpp"

#include <fmt/core.h>

#include <csignal>

#include "base/socket_path.hpp"
#include "server/commands.hpp"
#include "server/metrics.hpp"

namespace procpool::server {

std::size_t most_workers(const config::Settings& settings) {
    std::size_t workers = 0;
    for (const config::PoolSettings& pool : settings.pools) workers += pool.rules.capacity() + 1;
    return workers;
}

Outcome Supervisor::run(io::Log& log, Setup setup) {
    // Both come back as errors from write.
    std::signal(SIGPIPE, SIG_IGN);
    std::signal(SIGXFSZ, SIG_IGN);
    const Descriptors descriptors;
    if (auto fits = descriptors.check(server::most_workers(setup.settings)); !fits) return fits;
    auto launcher = worker::Launcher::load(descriptors.original_limit());
    if (!launcher) return launcher.problem();

    io::Loop loop;
    Supervisor supervisor(loop, log, descriptors, std::move(*launcher), setup);
    supervisor.watch_signals(!setup.sole_client);
    if (setup.sole_client) {
        supervisor.clients_.add(std::move(setup.sole_client), false);
        supervisor.clients_.when_none_left([&] { supervisor.stop("its client left"); });
    } else if (auto listening = supervisor.listen(setup.settings); !listening) {
        return listening;
    }
    if (auto configured = supervisor.configure(setup.settings.supervisor); !configured) {
        return configured;
    }
    supervisor.start_pools(std::move(setup.settings.pools), std::move(setup.report));
    loop.run();
    supervisor.clients_.when_none_left({});
    return {};
}

Supervisor::Supervisor(io::Loop& loop, io::Log& log, const Descriptors& descriptors,
                       worker::Launcher launcher, Setup& setup)
    : settings_(setup.settings.supervisor),
      descriptors_(descriptors),
      host_{loop, log, std::move(launcher)},
      edges_(loop),
      pools_(host_, [this] { finish_stopping(); }),
      listeners_(std::move(setup.inherited), settings_),
      reloader_(*this, std::move(setup.load)),
      clients_(loop, edges_, log, pools_,
               [this](Connection& from, const ReplyTo& to, protocol::Words& words) {
                   run_command({*this, from, to, words});
               }),
      gateways_(loop, edges_, pools_, listeners_, [this] { return has_room(0); }),
      metrics_server_(loop, [this] { return metrics(); }),
      socket_(loop, [this](Fd client) { accept(std::move(client), false); }),
      admin_socket_(loop, [this](Fd client) { accept(std::move(client), true); }),
      last_replies_(loop, [this] { finish_stopping(); }) {}

// ---- Starting

Outcome Supervisor::listen(const config::Settings& settings) {
    const auto admin = Address::from_path(admin_socket_path(settings_.socket));
    if (!admin) return admin.problem();
    Outcome done = lock_.acquire(settings_.socket);
    // The admin socket first, so that whoever sees the other can count on both.
    if (done) done = listeners_.open(admin_socket_, *admin, {.mode = 0600});
    if (done) done = listeners_.open(socket_, *Address::from_path(settings_.socket));
    if (done && settings_.metrics_listen) {
        done = listeners_.open(metrics_server_.listener(), settings_.metrics_listen);
        if (!done) return done.problem().within("--metrics-listen");
    }
    for (const config::PoolSettings& pool : settings.pools) {
        if (done) done = gateways_.open(pool.gateway);
    }
    return done ? listeners_.check_all_taken() : done;
}

Outcome Supervisor::configure(const config::SupervisorSettings& settings) {
    if (auto opened = log().configure(settings); !opened) return opened;
    settings_ = settings;
    clients_.set_budget(settings.max_buffered);
    return {};
}

void Supervisor::start_pools(std::vector<config::PoolSettings> settings,
                             std::function<bool(const Outcome&)> report) {
    // With nobody waiting for a verdict, pools keep trying, and systemd hears when they succeed.
    const bool patient = !report;
    const auto left = std::make_shared<std::size_t>(settings.size());
    const Done on_pool = [this, left, report = std::move(report)](const Outcome& outcome) {
        if (*left == 0 || (outcome && --*left > 0)) return;
        *left = 0;
        if (outcome) {
            const auto where = fmt::format("pid {} on {}", ::getpid(), settings_.socket);
            log().event({.level = io::Level::info, .event = "serving", .message = where});
            systemd::notify_ready();
        }
        if (report && !report(outcome)) stop("the start failed");
    };
    for (config::PoolSettings& pool : settings)
        pools_.add(std::move(pool)).await_established(on_pool, patient);
}

void Supervisor::watch_signals(bool reloads) {
    for (const auto& [number, name] : {std::pair(SIGTERM, "SIGTERM"), {SIGINT, "SIGINT"}}) {
        signals_.emplace_back(loop(), number, [this, cause = name] {
            // The second time, workers are killed as what owns them is destroyed.
            if (stopping_) loop().stop();
            stop(cause);
        });
    }
    signals_.emplace_back(loop(), SIGHUP, [this, reloads] {
        if (reloads) reloader_.request("", [](const Outcome&, Code) {});
    });
}

// ---- Running

void Supervisor::accept(Fd client, bool admin) {
    if (has_room(admin ? Descriptors::admin_extra : 0))
        return clients_.add(std::move(client), admin);
    std::string refusal;
    protocol::Writer(refusal).error(
        {Code::full, "too many clients; close some, or raise the limit on open files"});
    io::write_some(client.get(), refusal);
}

bool Supervisor::has_room(std::size_t extra) {
    // A gateway connection has a second descriptor, to its worker.
    const std::size_t taken = clients_.count() + 2 * gateways_.connections();
    if (taken < descriptors_.client_limit(most_workers()) + extra) return true;
    ++refused_clients_;
    return false;
}

std::size_t Supervisor::most_workers() const {
    std::size_t workers = 0;
    for (const auto& pool : pools_.list()) workers += pool->state().rules().capacity() + 1;
    return workers;
}

void Supervisor::resize(RunningPool& pool, std::size_t size, std::size_t max_overflow, Done done) {
    const std::size_t others = most_workers() - pool.state().rules().capacity();
    if (const auto fits = descriptors_.check(others + size + max_overflow); !fits)
        return done(fits);
    log().event({.level = io::Level::info,
                 .event = "resize",
                 .pool = pool.name(),
                 .message = fmt::format("size {}, max overflow {}", size, max_overflow)});
    pool.resize(size, max_overflow);
    pool.await_established(std::move(done));
}

std::string Supervisor::metrics() const {
    return render_metrics(pools_, clients_, host_.log, refused_clients_);
}

// ---- Stopping

void Supervisor::stop(std::string_view cause, io::Callback stopped) {
    if (stopped) on_stopped_.push_back(std::move(stopped));
    if (std::exchange(stopping_, true)) return;
    log().event({.level = io::Level::info, .event = "stopping", .message = cause});
    systemd::notify_stopping();
    stop_deadline_ = io::now() + settings_.shutdown_timeout;
    pools_.stop_all(stop_deadline_);
}

// The workers are gone, but replies may still be on their way out, and requests on their way in.
void Supervisor::finish_stopping() {
    const Time now = io::now();
    const bool first_time = workers_gone_at_ == forever;
    workers_gone_at_ = std::min(workers_gone_at_, now);
    for (const io::Callback& stopped : std::exchange(on_stopped_, {})) stopped();
    const bool delivering = clients_.delivering() || gateways_.connections() > 0;
    if (first_time || (delivering && now < stop_deadline_) ||
        (clients_.has_callers() && now < workers_gone_at_ + 200ms)) {
        return last_replies_.set_after(1ms);
    }
    clients_.bid_farewell();
    loop().stop();
}

}  // namespace procpool::server
