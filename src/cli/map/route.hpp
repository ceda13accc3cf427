#pragma once

#include <map>
#include <optional>
#include <string>

#include "cli/command.hpp"
#include "cli/map/pool_log.hpp"
#include "cli/private_supervisor.hpp"
#include "config/table.hpp"

namespace procpool::cli {

// The way to a pool. It holds all that differs between a private pool and a shared one.
struct Route {
    std::string pool;
    std::string identity;  // Whose replies these are, for the journal.
    bool textual = false;
    std::size_t largest_request = 0;  // As far as is known.
    std::size_t workers = 0;          // How many to keep busy.
    std::size_t batch = 1;
    std::size_t concurrency = 1;
    std::string priority{};  // Empty for the usual one.
    std::map<std::string, std::string> params{};

    std::string socket{};  // Empty if the one connection cannot be made again.
    std::optional<Connection> connection{};
    std::size_t lanes = 1;
    std::size_t depth = 1;  // Calls on each lane.
};

// If the arguments name a program, `supervisor` is started for it, and `log` gets its log.
Route find_route(const Arguments& arguments, std::optional<PrivateSupervisor>& supervisor,
                 PoolLog& log);

}  // namespace procpool::cli
