#include "server/reloader.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "server/supervisor.hpp"

namespace procpool::server {
namespace {

bool has_pool(const config::Settings& settings, const std::string& name) {
    return std::ranges::count(settings.pools, name, &config::PoolSettings::name) > 0;
}

}  // namespace

Reloader::Reloader(Supervisor& supervisor, Load load)
    : supervisor_(supervisor),
      load_(std::move(load)),
      step_(supervisor.loop(), [this] { step(); }) {}

void Reloader::request(std::string pool, Ended ended) {
    if (requests_.size() >= most_queued) {
        return ended(Problem{"too many reloads are queued"}, Code::failed);
    }
    requests_.push_back({std::move(pool), std::move(ended)});
    step_.schedule();
}

void Reloader::step() {
    if (requests_.empty() || unfinished_ > 0) return;
    if (running_ && problems_.empty()) return end({});
    if (running_) {
        return end(Problem{problems_ + (some_succeeded_ ? "; the other pools were reloaded" : "")});
    }
    running_ = true;
    if (!supervisor_.stopping()) systemd::notify_reloading();
    if (const auto begun = begin(); !begun) return end(begun);
    step_.schedule();
}

// Whatever can fail at once is tried before any pool is touched.
Outcome Reloader::begin() {
    if (supervisor_.stopping()) return Problem{"the supervisor is stopping"};
    // First, since a rotated log needs reopening even if the settings have a mistake.
    static_cast<void>(supervisor_.log().configure(supervisor_.settings()));
    auto settings = load_();
    if (!settings) return settings.problem();
    const std::string& only = requests_.front().pool;
    if (!only.empty() && !has_pool(*settings, only) && !supervisor_.pools().find(only)) {
        requests_.front().code = Code::no_pool;
        return Problem{"there is no pool " + quote(only) + ", running or in the settings"};
    }
    if (auto checked = check(*settings); !checked) return checked;
    for (const config::PoolSettings& wanted : settings->pools) {
        if (!concerns(wanted.name)) continue;
        if (auto opened = supervisor_.gateways().open(wanted.gateway); !opened) return opened;
    }
    if (auto applied = supervisor_.configure(settings->supervisor); !applied) return applied;

    Pools& pools = supervisor_.pools();
    for (const auto& pool : pools.list()) {
        const std::string& name = pool->name();
        if (concerns(name) && !has_pool(*settings, name)) dropped_.push_back(name);
    }
    for (config::PoolSettings& wanted : settings->pools) {
        if (!concerns(wanted.name)) continue;
        if (const auto pool = pools.find(wanted.name)) {
            pool->reload(std::move(wanted), track(""));
        } else {
            RunningPool& added = pools.add(std::move(wanted));
            added.await_established(track(added.name()));
        }
    }
    return {};
}

Outcome Reloader::check(const config::Settings& settings) const {
    const config::SupervisorSettings& now = supervisor_.settings();
    const config::SupervisorSettings& next = settings.supervisor;
    for (const auto& [changed, key] :
         {std::pair(now.socket != next.socket, "socket"),
          {now.socket_mode != next.socket_mode, "socket-mode"},
          {now.socket_group != next.socket_group, "socket-group"},
          {now.metrics_listen.text() != next.metrics_listen.text(), "metrics-listen"}}) {
        if (changed) return Problem{std::string("a change of ") + key + " needs a restart"};
    }
    return supervisor_.descriptors().check(most_workers(settings));
}

Done Reloader::track(std::string added_pool) {
    ++unfinished_;
    return [this, added = std::move(added_pool)](const Outcome& outcome) {
        if (!outcome) problems_ += (problems_.empty() ? "" : "; ") + outcome.problem().message;
        if (!outcome && !added.empty()) stillborn_.push_back(added);
        some_succeeded_ = some_succeeded_ || outcome;
        --unfinished_;
        step_.schedule();
    };
}

void Reloader::end(const Outcome& outcome) {
    // A pool that was renamed must not go if its successor failed to come.
    const Time deadline = io::now() + supervisor_.settings().shutdown_timeout;
    for (const auto& name : outcome ? dropped_ : stillborn_)
        supervisor_.pools().remove(name, deadline);
    supervisor_.gateways().close_unused();
    dropped_.clear();
    stillborn_.clear();
    problems_.clear();
    some_succeeded_ = false;
    running_ = false;

    const Request request = std::move(requests_.front());
    requests_.pop_front();
    supervisor_.log().event({.level = outcome ? io::Level::info : io::Level::error,
                             .event = "reload",
                             .pool = request.pool,
                             .message = outcome ? "done" : "failed: " + outcome.problem().message});
    if (!supervisor_.stopping()) systemd::notify_ready();
    request.ended(outcome, request.code);
    step_.schedule();
}

bool Reloader::concerns(const std::string& pool) const {
    return requests_.front().pool.empty() || requests_.front().pool == pool;
}

}  // namespace procpool::server
