#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/try/subject.hpp"

// Runs the program with no pool, to learn what it prints. Only its streams and its exit are used.
namespace procpool::cli {

// Two waits, each of which begins again whenever the program prints something.
struct Pace {
    Duration hold{};            // Its input stays open this long after it has read all requests.
    Duration linger = forever;  // Then it has this long to exit, within --call-timeout.
};

struct Run {
    std::string output;
    std::size_t printed_early = 0;  // How much of the output came while its input was open.
    std::string said;               // On stderr, as it would follow a message.
    bool has_read = false;
    bool cut_short = false;  // It exited, or broke a limit, while its input was open.
    bool exited = false;
    std::optional<int> status;  // None unless it exited by itself.
    std::string ending;         // In words that follow "it ". Empty if it only lingered.
    Duration load_time{};       // From its start to its first read.
    Duration time{};            // From its start to its exit, or else to its last output.
};
using Runs = std::vector<Run>;

// Starts one process as a pool would. It is given each request once it has read the one before, and
// then the end of its input. SIGINT and SIGTERM throw. No process outlives the call.
Run run_alone(const config::PoolSettings& pool, const Texts& requests, Pace pace = {});

}  // namespace procpool::cli
