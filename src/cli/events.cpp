#include "cli/json.hpp"
#include "cli/output.hpp"
#include "cli/target.hpp"

namespace procpool::cli {
namespace {

int events(const Arguments& arguments) {
    Connection connection(admin_socket_of(arguments));
    order(connection, "EVENTS");
    bool stopping = false;
    try {
        while (true) {
            const Value event = connection.receive();
            stopping = stopping || event["event"].text == "stopping";
            print(map_to_json(event) + "\n");
        }
    } catch (const Error&) {
        if (!stopping) throw Failure(EX_UNAVAILABLE, "the supervisor has gone");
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
