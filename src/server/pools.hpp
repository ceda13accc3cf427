#pragma once

#include <memory>
#include <vector>

#include "server/running_pool.hpp"

namespace procpool::server {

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

    [[nodiscard]] std::shared_ptr<RunningPool> find(std::string_view name) const;
    [[nodiscard]] const List& list() const { return named_; }
    // The largest that any pool takes.
    [[nodiscard]] std::size_t max_request() const;
    [[nodiscard]] bool has_waiters() const;
    MemoryGauge& gauge() { return gauge_; }

private:
    void sweep();

    worker::Host& host_;
    io::Callback all_stopped_;
    MemoryGauge gauge_;
    io::Deferred sweep_;
    List named_;
    List removed_;
    bool stopping_ = false;
};

}  // namespace procpool::server
