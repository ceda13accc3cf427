#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/reason.hpp"
#include "config/settings.hpp"
#include "io/background.hpp"

namespace procpool::worker {

// Watches process groups for --memory-limit and --process-limit. While it has none, it sleeps.
class Limiter : Pinned {
public:
    // While it is kept, the group is watched.
    using Watch = std::shared_ptr<void>;
    // It is told what the group did, as in "grew to 12M", for as long as that is so.
    using Exceeded = std::function<void(Reason, std::string)>;

    explicit Limiter(io::Loop& loop) : thread_(loop), timer_(loop, [this] { scan(); }) {}

    [[nodiscard]] Watch watch(pid_t group, const config::Limits& limits, Exceeded exceeded);

private:
    struct Watched;

    void scan();

    std::vector<std::weak_ptr<Watched>> watched_;
    io::Background thread_;  // Its own, so that it never waits behind a slower scan.
    io::Background::Job scan_;
    io::Timer timer_;
};

}  // namespace procpool::worker
