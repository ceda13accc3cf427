#pragma once

#include "config/check.hpp"

// The settings of --sandbox.
namespace procpool::config {

// Gives a pool its confinement, if it is to have one.
std::optional<Mistake> confine(PoolSettings& pool, const std::vector<Need>& needs);

// Refuses an --allow-write through which a worker could leave its sandbox.
Outcome check_grants(const Settings& settings);

// Of what is allowed, that which opens more than its user may think.
std::vector<std::string> warn_of_grants(const Settings& settings);

}  // namespace procpool::config
