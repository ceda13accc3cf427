#include "lending/hints.hpp"

#include <fmt/format.h>

#include "base/units.hpp"
#include "config/check.hpp"

namespace procpool::lending {

void Hints::pass_on(pid_t pid, const std::string& hint) {
    if (passed_on_.size() < most_passed_on && passed_on_.insert(hint).second) give(pid, hint);
}

void Hints::died_late() {
    if (++late_deaths_ != 3) return;
    give(0,
         "workers keep dying before their first request, too late to count as failed starts; give "
         "--probe or --ready-output, so that only those that have loaded count as ready");
}

void Hints::too_large_unused(pid_t pid, std::uint64_t size, std::uint64_t limit) {
    if (std::exchange(told_of_size_, true)) return;
    give(pid, fmt::format("it has {:.1f}M before its first use, above --max-memory {}, so each "
                          "worker will be retired after one use; raise the limit",
                          static_cast<double>(size) / mebibyte, format_size(limit)));
}

void Hints::overflow_started() {
    const Time now = io::now();
    restarts_ = last_overflow_ > now - 10s ? restarts_ + 1 : 0;
    if (restarts_ < 5 || now < quiet_until_) return;
    quiet_until_ = now + 1h;
    give(0,
         "overflow workers keep being started and killed; keep them with --overflow-linger, or "
         "raise --size");
}

void Hints::retired(const worker::Worker& worker, const pool::Retire& retire,
                    const worker::Fault& fault) {
    if (retire.reason == Reason::overflow) last_overflow_ = io::now();
    if (retire.failed_start) return;
    replaced(worker, retire.reason);
    const pool::Traits& traits = worker.settings().rules.traits;
    if (fault.never_served && !traits.server && !traits.has_readiness_check) died_late();
}

void Hints::replaced(const worker::Worker& worker, Reason reason) {
    const config::PoolSettings& settings = worker.settings();
    if (told_of_preload_ || settings.preload) return;
    if (settings.single_use_is_implied && reason == Reason::max_uses) {
        told_of_preload_ = true;
        return give(0,
                    "under --sandbox each request gets a new worker, so that none can spy on the "
                    "next; --preload makes that quick, and --max-uses 0 lets requests share one");
    }
    if (worker.load_time() < 100ms) return;
    if (reason == Reason::reload || reason == Reason::stop || !config::could_preload(settings)) {
        return;
    }
    if (const Time now = io::now(); slow_starts_since_ < now - 1min) {
        slow_starts_since_ = now;
        slow_starts_ = 0;
    }
    if (++slow_starts_ < 10) return;
    told_of_preload_ = true;
    give(0,
         fmt::format(
             "workers are replaced often, and take {} to load; with --preload the program "
             "would load once, and each worker would be a fork of it",
             format_duration(std::chrono::round<std::chrono::milliseconds>(worker.load_time()))));
}

void Hints::give(pid_t pid, std::string_view hint) {
    log_.event(
        {.level = io::Level::warn, .event = "hint", .pool = pool_, .pid = pid, .message = hint});
}

}  // namespace procpool::lending
