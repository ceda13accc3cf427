#pragma once

#include <memory>

#include "worker/host.hpp"
#include "worker/launching/origin.hpp"
#include "worker/speaking/gate.hpp"

namespace procpool::worker {

// One generation of a pool's settings, and what the workers that were started under it share.
class Program : Pinned {
public:
    Program(Host& host, config::PoolSettings settings);
    // For tests, whose workers are no processes.
    Program(config::PoolSettings settings, std::unique_ptr<Origin> origin)
        : settings_(std::move(settings)), origin_(std::move(origin)) {}

    [[nodiscard]] const config::PoolSettings& settings() const { return settings_; }
    Origin& origin() { return *origin_; }
    Precedent& precedent() { return precedent_; }
    [[nodiscard]] pid_t template_pid() const { return origin_->template_pid(); }

    // Counts a request, and says whether it is among the first after a pause in the pool's traffic.
    bool follows_pause(Time now);

private:
    config::PoolSettings settings_;
    std::unique_ptr<Origin> origin_;
    Precedent precedent_;
    Time last_request_{};
    std::uint64_t requests_in_a_row_ = 0;
};

}  // namespace procpool::worker
