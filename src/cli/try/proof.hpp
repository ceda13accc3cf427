#pragma once

#include <string>
#include <vector>

#include "base/result.hpp"
#include "cli/try/subject.hpp"

// Runs the samples on a private pool. A problem is the first error that a call got.
namespace procpool::cli {

constexpr std::size_t proof_workers = 2;
constexpr std::size_t proof_rounds = 3;

// Each sample's replies, when all are sent in shuffled order. `longest` is the most time that the
// program has been seen to need, to load and reply.
Result<std::vector<std::vector<std::string>>> call_shuffled(const Subject& subject,
                                                            const FlagList& flags,
                                                            Duration longest);

// Of the first sample, sent a few times, each time to a worker that must first be started.
struct NewWorkers {
    Duration quickest{};
    bool replies_differ = false;
};
Result<NewWorkers> call_new_workers(const Subject& subject, const FlagList& flags,
                                    Duration longest);

}  // namespace procpool::cli
