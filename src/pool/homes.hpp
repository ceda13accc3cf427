#pragma once

#include <cstdint>
#include <vector>

#include "pool/roster.hpp"

namespace procpool::pool {

// Sends each key to one worker. The keys are divided into as many shares as the pool's size, and a
// share stays with its worker for as long as that stays. So overflow workers take none.
class Homes {
public:
    void resize(std::size_t size) { owners_.resize(std::max<std::size_t>(1, size)); }

    // The key's worker, if that is idle.
    WorkerRecord* idle_worker_for(std::uint64_t key, Roster& roster);

private:
    [[nodiscard]] std::size_t share_of(std::uint64_t key) const;
    [[nodiscard]] bool has_share(const WorkerRecord& worker) const;

    std::vector<WorkerId> owners_;
};

}  // namespace procpool::pool
