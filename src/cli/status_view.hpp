#pragma once

#include <string>
#include <vector>

#include "base/time.hpp"
#include "procpool/value.hpp"

// How `status` shows the pools to people.
namespace procpool::cli {

// The STATUS of each pool, with its name as `pool` and perhaps its WORKERS as `workers`.
using Snapshot = std::vector<Value>;

struct Style {
    bool colour = false;
    std::size_t columns = 80;
};

// On one line. Empty if there has been none.
std::string last_error(const Value& pool);

std::string pool_table(const Snapshot& pools, const Style& style);
std::string worker_table(const Snapshot& pools, const Style& style);
std::string call_table(const std::vector<Value>& calls);
// Rates and times are those since `before`, which was `elapsed` ago.
std::string live_view(const Snapshot& pools, const Snapshot& before, Duration elapsed,
                      const Style& style);

}  // namespace procpool::cli
