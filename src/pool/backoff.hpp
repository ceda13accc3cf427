#pragma once

#include <algorithm>
#include <random>

#include "base/time.hpp"
#include "pool/actions.hpp"

namespace procpool::pool {

// Slows the starts of a program that keeps failing to start.
class Backoff {
public:
    static constexpr Duration first_delay = 100ms;
    static constexpr Duration longest_delay = 3s;

    explicit Backoff(std::uint32_t seed) : random_(seed) {}

    // The first failure is retried at once, so it takes two to back off.
    [[nodiscard]] bool active() const { return failures_ >= 2; }
    // Active, and no worker has come up since the last failure.
    [[nodiscard]] bool failing() const { return active() && !came_up_; }
    // When the next start is allowed.
    [[nodiscard]] Time next_start() const {
        if (!active()) return Time::min();
        return trial_ == WorkerId{} ? retry_at_ : forever;
    }

    void started(WorkerId worker) {
        newest_ = worker;
        if (active()) trial_ = worker;
    }
    void came_up() { came_up_ = true; }
    void left(WorkerId worker) {
        if (worker == trial_) trial_ = {};
    }
    void failed(WorkerId worker, Time now) {
        if (worker <= counted_) return;  // It was started along with one that has been counted.
        counted_ = newest_;
        came_up_ = false;
        if (++failures_ < 2) return;
        const Duration delay =
            std::min(first_delay * (1 << std::min(failures_ - 2, 10)), longest_delay);
        retry_at_ = now + delay / 2 + delay * static_cast<int>(random_() % 501) / 1000;
        failures_ = std::min(failures_, 100);
    }
    void reset() {
        failures_ = 0;
        trial_ = {};
    }

private:
    std::minstd_rand random_;
    int failures_ = 0;
    bool came_up_ = false;
    Time retry_at_{};
    WorkerId newest_{};
    WorkerId counted_{};  // Failures of workers up to this one have been counted.
    WorkerId trial_{};    // While it is active, only this one start is under way.
};

}  // namespace procpool::pool
