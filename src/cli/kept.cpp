// The commands for a call that `call --detach` began.

#include "cli/output.hpp"
#include "cli/target.hpp"

namespace procpool::cli {
namespace {

std::string token_of(const Arguments& arguments) {
    const auto token = arguments.operand();
    if (!token) throw Fatal(EX_USAGE, "no token; `procpool call --detach` prints one");
    return *token;
}

// A token begins with its pool's name, and a reload may have removed that pool.
bool is_textual(Client& client, const std::string& token) {
    try {
        return find_target(client, token.substr(0, token.rfind('-'))).textual();
    } catch (const Error& error) {
        if (error.code() != Code::no_pool) throw;
        return false;
    }
}

int print_result(const Arguments& arguments) {
    const std::string token = token_of(arguments);
    const auto wait = options_of(arguments).wait.value_or(std::chrono::milliseconds());
    Client client(socket_of(arguments));
    const bool textual = is_textual(client, token);
    std::string reply = client.result(token, wait);
    print(textual ? as_line(std::move(reply)) : reply);
    return EX_OK;
}

int cancel_call(const Arguments& arguments) {
    const std::string token = token_of(arguments);
    Client(socket_of(arguments)).cancel(token);
    return EX_OK;
}

}  // namespace

Command result_command() {
    return {.name = "result",
            .summary = "Print the reply to a call that was detached",
            .options = {socket_option, {"wait", "DURATION", "Longest wait for the call to end"}},
            .operand = "TOKEN",
            .run = print_result};
}

Command cancel_command() {
    return {.name = "cancel",
            .summary = "Cancel a call that was detached, or drop its reply",
            .options = {socket_option},
            .operand = "TOKEN",
            .run = cancel_call};
}

}  // namespace procpool::cli
