// The commands that tell what is stuck, and where.

#include "cli/output.hpp"
#include "cli/status_view.hpp"
#include "cli/target.hpp"
#include "io/json.hpp"

namespace procpool::cli {
namespace {

int list_calls(const Arguments& arguments) {
    const Value calls = Client(admin_socket_of(arguments)).command({"CALLS"});
    std::string lines;
    for (const Value& call : calls.items) lines += io::map_to_json(call) + "\n";
    print(arguments.has("json") ? lines : call_table(calls.items));
    return EX_OK;
}

int print_stack(const Arguments& arguments) {
    if (!arguments.operand()) {
        throw Fatal(EX_USAGE, "give a call's id or a worker's pid; `procpool calls` shows them");
    }
    print(Client(admin_socket_of(arguments)).command({"STACK", arguments.operands[0]}).text);
    return EX_OK;
}

}  // namespace

Command calls_command() {
    return {.name = "calls",
            .summary = "Show the calls that run and wait",
            .options = {socket_option, {"json", "", "Print a line of JSON for each call"}},
            .run = list_calls};
}

Command stack_command() {
    return {.name = "stack",
            .summary = "Show where a worker is in its code",
            .options = {socket_option},
            .operand = "ID-OR-PID",
            .run = print_stack};
}

}  // namespace procpool::cli
