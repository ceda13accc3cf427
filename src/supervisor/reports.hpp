#pragma once

#include <vector>

#include "io/log.hpp"
#include "lending/keeping/keeper.hpp"
#include "lending/running_pool.hpp"

// The fields of STATUS and WORKERS. Empty text is null. No field may hold a lease's token.
namespace procpool::supervisor {

io::Fields report_status(const lending::RunningPool& pool, const lending::Keeper& keeper);
std::vector<io::Fields> report_workers(const lending::RunningPool& pool,
                                       const worker::Census& counts);

// What runs and then what waits, oldest first.
constexpr std::size_t most_calls_reported = 10'000;
std::vector<io::Fields> report_calls(const lending::Pools& pools);

}  // namespace procpool::supervisor
