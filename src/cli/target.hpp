#pragma once

#include <string>
#include <vector>

#include "cli/command.hpp"
#include "procpool/client.hpp"

// What the commands that talk to a supervisor have in common.
namespace procpool::cli {

constexpr Option socket_option{"socket", "PATH", "The supervisor's socket"};
constexpr Option pool_option{"pool", "NAME", "The pool, if there are several"};
constexpr Option wait_option{"wait", "DURATION", "Longest wait for a worker"};
constexpr Option no_wait_option{"nowait", "", "Fail if every worker is taken"};
constexpr Option timeout_option{"timeout", "DURATION", "Longest wait for a reply"};
constexpr Option key_option{"key", "TEXT", "Prefer the worker that had this key before"};
constexpr Option priority_option{"priority", "high|normal|low", "Who goes first in the queue"};
constexpr Option id_option{"id", "TEXT", "The call's name in the log"};
constexpr Option param_option{"param", "NAME=VALUE", "A parameter for the worker; may be repeated"};

std::string socket_of(const Arguments& arguments);
std::string admin_socket_of(const Arguments& arguments);
Options options_of(const Arguments& arguments);

struct Target {
    std::string pool;
    Value status;

    // Whether its requests and replies are text, and so end in a newline for people.
    [[nodiscard]] bool textual() const;
    // Throws if its workers are servers.
    void require_stdio() const;
};

// The pool that was named; else the one called `default`; else the only one.
Target find_target(Client& client, const std::optional<std::string>& named);

// Sends a command of one word, and waits for its reply. An error is thrown.
void order(Connection& connection, std::string_view command);

int exit_status(Code code);

}  // namespace procpool::cli
