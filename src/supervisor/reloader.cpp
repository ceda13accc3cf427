#include "supervisor/reloader.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/text.hpp"
#include "config/table.hpp"
#include "supervisor/brief.hpp"
#include "supervisor/systemd.hpp"

namespace procpool::supervisor {
namespace {

bool has_pool(const config::Settings& settings, const std::string& name) {
    return std::ranges::count(settings.pools, name, &config::PoolSettings::name) > 0;
}

std::optional<Failure> sum_up(const std::vector<std::string>& problems, bool some_succeeded) {
    if (problems.empty()) return std::nullopt;
    const char* others = some_succeeded ? "; the other pools were reloaded" : "";
    if (problems.size() == 1) return Failure{Code::failed, problems.front() + others};
    return Failure{.code = Code::failed,
                   .summary = fmt::format("{} pools were not reloaded{}", problems.size(), others),
                   .details = fmt::format("{}", fmt::join(problems, "\n"))};
}

std::string for_log(const Failure& failure) {
    if (failure.details.empty()) return failure.summary;
    return fmt::format("{}; {}", failure.summary, fmt::join(split(failure.details, '\n'), "; "));
}

}  // namespace

Reloader::Reloader(const lending::Context& context, Target& target, PoolAddresses& addresses,
                   Load load)
    : context_(context),
      target_(target),
      addresses_(addresses),
      load_(std::move(load)),
      loader_(context.loop),
      step_(context.loop, [this] { step(); }) {}

void Reloader::request(std::string pool, Ended ended) {
    std::size_t queued = queue_.size();
    for (const Request& each : queue_) queued += each.ended.size();
    auto like = std::ranges::find(queue_, pool, &Request::pool);
    if (ended && queued >= most_queued) {
        return ended(Failure{Code::failed, "too many reloads are queued"});
    }
    if (like == queue_.end()) like = queue_.insert(like, {std::move(pool)});
    if (ended) like->ended.push_back(std::move(ended));
    step_.schedule();
}

void Reloader::stop() {
    if (running_ && running_->loading) fail({"the supervisor is stopping"});
}

void Reloader::step() {
    if (running_) {
        if (running_->loading || running_->unfinished > 0) return;
        return end(sum_up(running_->problems, running_->some_succeeded));
    }
    if (queue_.empty()) return;
    running_ = Reload{std::move(queue_.front())};
    queue_.pop_front();
    if (target_.stopping()) return fail({"the supervisor is stopping"});
    systemd::notify_reloading();
    directory_.follow();
    // First, since a rotated log needs reopening even if the settings have a mistake.
    static_cast<void>(context_.log.configure(target_.settings()));
    running_->loading = loader_.run(
        load_, [this](Result<config::Settings> settings) { on_loaded(std::move(settings)); });
}

void Reloader::on_loaded(Result<config::Settings> settings) {
    running_->loading = {};
    if (!settings) return fail(settings.problem());
    const std::string& only = running_->request.pool;
    if (!only.empty() && !has_pool(*settings, only) && !context_.pools.find(only)) {
        return end(Failure{Code::no_pool,
                           "there is no pool " + quote(only) + ", running or in the settings"});
    }
    if (const auto prepared = prepare(*settings); !prepared) return fail(prepared.problem());
    for (const std::string& warning : settings->warnings) {
        context_.log.event({.level = io::Level::warn, .event = "hint", .message = warning});
    }
    change_pools(std::move(*settings));
    step_.schedule();
}

// Whatever can fail at once is tried before any pool is touched.
Outcome Reloader::prepare(const config::Settings& settings) {
    Outcome done = config::check_reloadable(target_.settings(), settings.supervisor);
    if (done) done = target_.check_room(Descriptors::weigh(settings));
    for (const config::PoolSettings& wanted : settings.pools) {
        if (done && concerns(wanted.name)) done = addresses_.open(wanted);
    }
    return done ? target_.configure(settings) : done;
}

void Reloader::change_pools(config::Settings settings) {
    lending::Pools& pools = context_.pools;
    for (const auto& pool : pools.list()) {
        const std::string& name = pool->name();
        if (concerns(name) && !has_pool(settings, name)) running_->dropped_pools.push_back(name);
    }
    for (config::PoolSettings& wanted : settings.pools) {
        if (!concerns(wanted.name)) continue;
        if (const auto pool = pools.find(wanted.name)) {
            pool->reload(std::move(wanted), track(""));
        } else {
            lending::RunningPool& added = pools.add(std::move(wanted));
            added.await_established(track(added.name()));
        }
    }
}

lending::Done Reloader::track(std::string added_pool) {
    ++running_->unfinished;
    return [this, added = std::move(added_pool)](const Outcome& outcome) {
        if (!outcome) running_->problems.push_back(in_brief(outcome.problem()));
        if (!outcome && !added.empty()) running_->failed_new_pools.push_back(added);
        running_->some_succeeded = running_->some_succeeded || outcome;
        --running_->unfinished;
        step_.schedule();
    };
}

void Reloader::end(const std::optional<Failure>& failure) {
    const Reload reload = *std::exchange(running_, std::nullopt);
    // A pool that was renamed must stay under its old name if the new one failed to start.
    const Time deadline = io::now() + target_.settings().shutdown_timeout;
    for (const auto& name : failure ? reload.failed_new_pools : reload.dropped_pools) {
        context_.pools.remove(name, deadline);
    }
    context_.leases.end_stopped();
    last_ = {std::time(nullptr), !failure};
    addresses_.close_unused(context_.pools);
    !failure || reload.some_succeeded ? directory_.stay() : directory_.go_back();

    context_.log.event({.level = failure ? io::Level::error : io::Level::info,
                        .event = "reload",
                        .pool = reload.request.pool,
                        .message = failure ? "failed: " + for_log(*failure) : "done"});
    if (!target_.stopping()) systemd::notify_ready();
    for (const Ended& ended : reload.request.ended) ended(failure);
    step_.schedule();
}

bool Reloader::concerns(const std::string& pool) const {
    return running_->request.pool.empty() || running_->request.pool == pool;
}

}  // namespace procpool::supervisor
