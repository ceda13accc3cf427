#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/failure.hpp"
#include "base/time.hpp"

// What goes to a stdio worker, and what comes back.
namespace procpool::worker {

// Whom a call is for, to the one who sends it. 0 is nobody.
enum class Owner : std::uint64_t {};
// Names a call within one worker.
using CallNumber = std::uint64_t;

struct Request {
    std::string bytes;                  // They have passed Framing::check.
    std::optional<Duration> timeout{};  // The caller's own, in place of the pool's.
    bool streams = false;
    std::string id{};     // The call's name, for the log.
    std::string about{};  // For a worker that takes parameters: a JSON object, if not an empty one.
};

struct Reply {
    std::string bytes{};
    std::string type{};  // Its Content-Type, if the worker named one.
};

// A failure here is a call that ran and failed, and leaves its worker fit for more.
using Answer = Result<Reply, Failure>;

}  // namespace procpool::worker
