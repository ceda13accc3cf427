#pragma once

#include <optional>

#include "cli/try/proof.hpp"

// Finds the settings for a program. All advice has passed the proof: on a pool, each reply was what
// the program prints when it is run for that sample alone. A problem says why no settings are safe,
// and what would be.
namespace procpool::cli {

// Tries a loop, and then a filter. Then chooses how workers start, and how often they are used.
Result<Advice> find_settings(const Subject& subject);

// For a worker that serves one request after another. With no advice, a filter may still do.
Result<std::optional<Advice>> find_loop(const Subject& subject);

// For a worker that reads one request to the end of its input, and exits.
Result<Advice> find_filter(const Subject& subject);

// A loop's advice, changed so that each request gets a new worker. It has yet to be proved.
Advice with_new_workers(const Subject& subject, const Advice& loop);

}  // namespace procpool::cli
