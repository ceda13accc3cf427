#pragma once

#include "config/check.hpp"

// The settings of --sandbox.
namespace procpool::config {

// Gives a pool its confinement, if it is to have one.
std::optional<Mistake> confine(PoolSettings& pool, const std::vector<Need>& needs);

// Refuses a grant through which a worker could leave its sandbox, or read the supervisor's secrets.
// Those that lie in a public folder, such as /etc, it takes out of each confinement.
Outcome check_grants(Settings& settings);

// Of what is allowed, that which opens more than its user may think.
std::vector<std::string> warn_of_grants(const Settings& settings);

}  // namespace procpool::config
