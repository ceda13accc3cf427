#include "worker/speaking/loop_advice.hpp"

#include <fmt/format.h>

#include "base/text.hpp"

namespace procpool::worker::loop_advice {
namespace {

const char* describe(Obstacle obstacle) {
    switch (obstacle) {
        case Obstacle::event_loop: return "it waits for requests in an event loop or a poll";
        case Obstacle::other_thread: return "one thread reads the requests and another writes";
        case Obstacle::relay: return "its replies pass through a socket, or too many processes";
        case Obstacle::hidden: break;
    }
    return "/proc hides it, as happens with --user when procpool lacks CAP_SYS_PTRACE";
}

}  // namespace

std::string why_refused(Obstacle obstacle) {
    return fmt::format(
        "cannot be seen to finish a reply, since {}, so a stray line on its stdout could give one "
        "caller another's reply",
        describe(obstacle));
}

std::string for_held_reply() {
    return fmt::format(
        "its reply is passed on only when it blocks in a read of its stdin; if it never does, "
        "as when it polls, {}",
        ways_out);
}

std::string for_missing_ready_output() {
    return "it is waiting for input, but no line has matched --ready-output; if it buffers its "
           "output, make it flush or give --pty";
}

std::string for_missing_reply(std::optional<std::string_view> part, bool pty) {
    std::string advice = "it may be buffering its output, so make it flush or give --pty";
    if (part) {
        advice = quote(*part) + " lacks the end that --framing, --until or --until-line asks for";
    } else if (pty) {
        advice = "it may be buffering its input, or print nothing for this request";
    }
    return "it is waiting for more input, but has not finished a reply; " + advice;
}

}  // namespace procpool::worker::loop_advice
