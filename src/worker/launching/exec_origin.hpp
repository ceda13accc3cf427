#pragma once

#include "worker/host.hpp"
#include "worker/launching/origin.hpp"

namespace procpool::worker {

// Executes the program afresh for each worker, through the launcher.
class ExecOrigin final : public Origin {
public:
    ExecOrigin(Host& host, const config::PoolSettings& settings)
        : host_(host), settings_(settings) {}

    Result<std::unique_ptr<Leader>> start(Launch launch, const KillPipes& kill_pipes,
                                          Leader::Observer& observer) override;

private:
    Host& host_;
    const config::PoolSettings& settings_;
};

}  // namespace procpool::worker
