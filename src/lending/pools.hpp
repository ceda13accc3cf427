#pragma once

#include <memory>
#include <vector>

#include "lending/running_pool.hpp"

namespace procpool::lending {

// All the pools, by name.
class Pools : Pinned {
public:
    using List = std::vector<std::shared_ptr<RunningPool>>;

    // `all_stopped` is called once `stop_all` has ended every worker.
    Pools(worker::Host& host, io::Callback all_stopped);

    RunningPool& add(config::PoolSettings settings);
    // Its name is free at once. Its workers have until the deadline.
    void remove(std::string_view name, Time deadline);
    void stop_all(Time deadline);

    // As RunningPool::replace, in whichever pool has that worker.
    bool replace(pid_t pid, bool at_once, const Done& done);

    // The worker that runs the call with this id, or else the one with this pid.
    [[nodiscard]] Result<const worker::Worker*> find_worker(std::string_view id_or_pid) const;

    // A number for one who may have many checkouts at once, and may be paused; see pool::Pool.
    pool::ClientId new_client() { return pool::ClientId{++last_client_}; }
    void pause(pool::ClientId client, bool paused);

    [[nodiscard]] std::shared_ptr<RunningPool> find(std::string_view name) const;
    // For a caller who asked for a pool that `find` does not.
    [[nodiscard]] Failure no_pool(std::string_view name) const;
    [[nodiscard]] const List& list() const { return named_; }
    // The largest that any pool takes.
    [[nodiscard]] std::size_t max_request() const;

private:
    void sweep();

    worker::Host& host_;
    io::Callback all_stopped_;
    io::Deferred sweep_;
    List named_;
    List removed_;
    std::uint64_t last_client_ = 0;
    bool stopping_ = false;
};

}  // namespace procpool::lending
