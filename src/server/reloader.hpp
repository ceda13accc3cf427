#pragma once

#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "procpool/error.hpp"
#include "server/running_pool.hpp"

namespace procpool::server {

class Supervisor;

// Brings the running pools in line with the settings, one reload at a time.
class Reloader : Pinned {
public:
    using Load = std::function<Result<config::Settings>()>;
    // The code is the one to report if the outcome is a problem.
    using Ended = std::function<void(const Outcome&, Code)>;
    static constexpr std::size_t most_queued = 64;

    Reloader(Supervisor& supervisor, Load load);

    // Of all pools, if `pool` is empty.
    void request(std::string pool, Ended ended);

private:
    struct Request {
        std::string pool;
        Ended ended;
        Code code = Code::failed;
    };

    void step();
    Outcome begin();
    Outcome check(const config::Settings& settings) const;
    Done track(std::string added_pool);
    void end(const Outcome& outcome);
    [[nodiscard]] bool concerns(const std::string& pool) const;

    Supervisor& supervisor_;
    Load load_;
    io::Deferred step_;
    std::deque<Request> requests_;  // The first is the one that runs.
    bool running_ = false;
    std::size_t unfinished_ = 0;
    std::string problems_;
    bool some_succeeded_ = false;
    std::vector<std::string> dropped_;  // Pools that the settings no longer have.
    std::vector<std::string> stillborn_;
};

}  // namespace procpool::server
