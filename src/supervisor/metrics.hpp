#pragma once

#include <string>

#include "lending/keeping/keeper.hpp"
#include "lending/pools.hpp"
#include "supervisor/reloader.hpp"

namespace procpool::supervisor {

// The figures that belong to no pool.
struct Totals {
    std::uint64_t clients, buffered_bytes, refused_clients, lost_log_lines, lost_events;
    Duration longest_turn;
    Reloader::Last last_reload;
};

// In Prometheus's text format.
std::string render_metrics(const lending::Pools& pools, const lending::Keeper& keeper,
                           const worker::Census& census, const Totals& totals);

}  // namespace procpool::supervisor
