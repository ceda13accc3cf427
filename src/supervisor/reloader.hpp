#pragma once

#include <ctime>
#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "base/failure.hpp"
#include "lending/context.hpp"
#include "supervisor/descriptors.hpp"
#include "supervisor/pool_addresses.hpp"
#include "supervisor/working_directory.hpp"

namespace procpool::supervisor {

// Brings the running pools in line with the settings, one reload at a time.
class Reloader : Pinned {
public:
    using Load = std::function<Result<config::Settings>()>;
    using Ended = std::function<void(const std::optional<Failure>&)>;
    static constexpr std::size_t most_queued = 64;

    // What a reload changes besides the pools.
    class Target {
    public:
        [[nodiscard]] virtual bool stopping() const = 0;
        [[nodiscard]] virtual const config::SupervisorSettings& settings() const = 0;
        virtual Outcome check_room(Descriptors::Weight weight) = 0;
        // The settings that can change while it runs.
        virtual Outcome configure(const config::Settings& settings) = 0;

    protected:
        ~Target() = default;
    };

    Reloader(const lending::Context& context, Target& target, PoolAddresses& addresses, Load load);

    // Reloads one pool, or all if `pool` is empty. A request that equals a queued one joins that.
    // `ended` may be empty.
    void request(std::string pool, Ended ended);
    // Ends the running reload, if it still waits for its settings.
    void stop();

    struct Last {
        std::time_t ended = 0;
        bool succeeded = true;
    };
    [[nodiscard]] Last last() const { return last_; }

private:
    struct Request {
        std::string pool;
        std::vector<Ended> ended{};
    };
    // The one that runs.
    struct Reload {
        Request request;
        io::Background::Job loading{};
        std::size_t unfinished = 0;           // Pools.
        std::vector<std::string> problems{};  // A line for each pool that failed.
        bool some_succeeded = false;
        std::vector<std::string> dropped_pools{};  // The settings no longer have them.
        std::vector<std::string> failed_new_pools{};
    };

    void step();
    void on_loaded(Result<config::Settings> settings);
    Outcome prepare(const config::Settings& settings);
    void change_pools(config::Settings settings);
    lending::Done track(std::string added_pool);
    void end(const std::optional<Failure>& failure);
    void fail(const Problem& problem) { end(Failure::from(Code::failed, problem)); }
    [[nodiscard]] bool concerns(const std::string& pool) const;

    lending::Context context_;
    Target& target_;
    PoolAddresses& addresses_;
    Load load_;
    WorkingDirectory directory_;
    io::Background loader_;  // Reading settings looks up names and compiles patterns.
    io::Deferred step_;
    std::deque<Request> queue_;
    std::optional<Reload> running_;
    Last last_;
};

}  // namespace procpool::supervisor
