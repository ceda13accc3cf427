#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "worker/speaking/gate.hpp"

// What the operator is told of a loop that cannot be served as it is.
namespace procpool::worker::loop_advice {

// For a loop that cannot be seen to finish a reply.
inline constexpr const char* ways_out =
    "serve it as a --function, end its replies with a %{nonce}, or give --framing eof; or, if it "
    "writes exactly one reply to each request and nothing else, give --trust-replies";

std::string why_refused(Obstacle obstacle);

// It has replied, and is not back in its read.
std::string for_held_reply();
// It waits for input, and has not said that it is ready.
std::string for_missing_ready_output();
// It waits for input, and has not finished its reply, of which it may have written a part.
std::string for_missing_reply(std::optional<std::string_view> part, bool pty);

}  // namespace procpool::worker::loop_advice
