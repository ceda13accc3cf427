#include <poll.h>

#include <array>
#include <csignal>

#include "cli/output.hpp"
#include "cli/target.hpp"
#include "io/json.hpp"

namespace procpool::cli {
namespace {

// Nothing once stdout has lost its reader, so that `events | head -1` ends on a quiet pool too.
std::optional<Value> next_event(Connection& connection) {
    std::array polled{pollfd{.fd = connection.descriptor(), .events = POLLIN, .revents = 0},
                      pollfd{.fd = STDOUT_FILENO, .events = 0, .revents = 0}};
    while (polled[1].revents == 0) {
        if (auto event = connection.try_receive()) return event;
        ::poll(polled.data(), polled.size(), -1);
    }
    return std::nullopt;
}

int events(const Arguments& arguments) {
    // The status is the same whether the reader leaves during a wait or during a write.
    std::signal(SIGPIPE, SIG_IGN);
    Connection connection(admin_socket_of(arguments));
    order(connection, "EVENTS");
    bool stopping = false;
    try {
        while (const auto event = next_event(connection)) {
            stopping = stopping || (*event)["event"].text == "stopping";
            if (write_all(STDOUT_FILENO, io::map_to_json(*event) + "\n")) continue;
            if (errno == EPIPE) break;
            fail_to_print();
        }
    } catch (const Error&) {
        if (!stopping) throw Fatal(EX_UNAVAILABLE, "the supervisor has gone");
    }
    return EX_OK;
}

}  // namespace

Command events_command() {
    return {.name = "events",
            .summary = "Print what happens, as JSON lines",
            .options = {socket_option},
            .run = events};
}

}  // namespace procpool::cli
