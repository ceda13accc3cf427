#include "worker/program.hpp"

#include "worker/launching/exec_origin.hpp"
#include "worker/preload/fork_origin.hpp"

namespace procpool::worker {

Program::Program(Host& host, config::PoolSettings settings) : settings_(std::move(settings)) {
    if (settings_.preload) {
        origin_ = std::make_unique<ForkOrigin>(host, settings_);
    } else {
        origin_ = std::make_unique<ExecOrigin>(host, settings_);
    }
}

bool Program::follows_pause(Time now) {
    if (now - std::exchange(last_request_, now) > 2ms) requests_in_a_row_ = 0;
    return ++requests_in_a_row_ <= 32;
}

}  // namespace procpool::worker
