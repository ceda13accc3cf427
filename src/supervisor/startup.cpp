#include "supervisor/startup.hpp"

#include <fmt/format.h>

#include "base/text.hpp"
#include "supervisor/brief.hpp"
#include "supervisor/systemd.hpp"

namespace procpool::supervisor {

Startup::Startup(io::Log& log, lending::Pools& pools, std::string socket, Report report)
    : log_(log),
      pools_(pools),
      socket_(std::move(socket)),
      report_(std::move(report)),
      undecided_(pools.list().size()) {
    for (const auto& pool : pools.list()) {
        pool->await_established([this, name = pool->name()](const Outcome& outcome) {
            --undecided_;
            on_verdict(name, outcome);
        });
    }
}

void Startup::on_verdict(const std::string& pool, const Outcome& outcome) {
    const auto running = pools_.find(pool);
    const bool stopped = !running || running->state().stopping();
    if (outcome) {
        ++working_;
        failing_.erase(pool);
    } else if (!stopped) {
        failing_[pool] = in_brief(outcome.problem());
        running->await_established([this, pool](const Outcome& later) { on_verdict(pool, later); },
                                   true);
    }
    if (report_ && (!outcome || undecided_ == 0)) std::exchange(report_, {})(outcome);
    if (undecided_ > 0 || stopped) return;

    if (failing_.empty()) {
        const auto where = fmt::format("pid {} on {}", ::getpid(), socket_);
        log_.event({.level = io::Level::info, .event = "serving", .message = where});
    }
    if (std::exchange(told_of_failure_, !failing_.empty()) || !failing_.empty()) {
        systemd::notify_status(status());
    }
    // Otherwise systemd would give up on the start, and kill the pools that work too.
    if (working_ > 0) systemd::notify_ready();
}

std::string Startup::status() const {
    std::string text;
    for (const auto& [pool, why] : failing_) text += (text.empty() ? "" : "; ") + printable(why);
    return text;
}

}  // namespace procpool::supervisor
