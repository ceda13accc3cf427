#include <sysexits.h>

#include "cli/target.hpp"

namespace procpool::cli {
namespace {

int retire(const Arguments& arguments) {
    if (!arguments.operand())
        throw Fatal(EX_USAGE, "give the worker's pid; `procpool status --workers` shows them");
    std::vector<std::string_view> words{"RETIRE", arguments.operands[0]};
    if (arguments.has("now")) words.emplace_back("NOW");
    Client(admin_socket_of(arguments)).command(words);
    return EX_OK;
}

}  // namespace

Command retire_command() {
    return {.name = "retire",
            .summary = "Replace one worker",
            .options = {socket_option,
                        {"now", "", "End its call too, and do not wait for a new worker"}},
            .operand = "PID",
            .run = retire};
}

}  // namespace procpool::cli
