#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/result.hpp"
#include "config/settings.hpp"

// The ways in which `try` runs a program by itself, to see what it does.
namespace procpool::cli {

// One process is given the requests in turn, each when it has finished with the one before.
struct LoopRun {
    Duration load_time{};
    Duration first_reply_time{};  // From its start.
    Duration second_reply_time{};
    Duration slowest{};  // Of the replies.
    std::string banner;
    // It has a banner that a pool would see only after its first read.
    bool banner_is_late = false;
    std::vector<std::string> outputs;  // One for each request, unless it exited.
    std::string exit;                  // How, if it did so before the last request was done.
    // It may only have been slow, and had more to say when it was given the next request.
    bool maybe_hurried = false;
    // What it printed at the end of its input, if there was a reason to wait for that.
    std::string last_output;
    std::string all_output;
    std::string said;  // On stderr, as it would follow a message.
};

// The nonce is `stand_in_nonce`. A problem is a program that no pool could use.
Result<LoopRun> watch_loop(const config::PoolSettings& pool,
                           const std::vector<std::string>& requests, Duration patience);

// One process is given one request, and then the end of its input.
struct FilterRun {
    Duration time{};
    Duration reply_time{};  // Without the time to load.
    int status = 0;
    std::string output;
    std::string said;
};

// A problem says what it did in place of exiting.
Result<FilterRun> watch_filter(const config::PoolSettings& pool, const std::string& request);

// The same for a loop, which may drop its work at the end of its input, or never end. So it first
// gets time to answer. With no request, this shows its banner and its farewell.
struct LoneRun {
    std::string output;
    bool ended = false;
};
LoneRun watch_alone(const config::PoolSettings& pool, const std::optional<std::string>& request,
                    Duration patience);

}  // namespace procpool::cli
