#pragma once

#include <memory>
#include <span>

#include "protocol/command_reader.hpp"
#include "server/reply_to.hpp"

namespace procpool::server {

class Connection;
class RunningPool;
class Supervisor;

// One command as it arrived. Whoever runs it sees to its one reply, now or later.
struct Invocation {
    Supervisor& supervisor;
    Connection& connection;
    const ReplyTo& to;
    protocol::Words& words;

    // The pool that a word names. If there is none, the reply has been given.
    [[nodiscard]] std::shared_ptr<RunningPool> pool(std::size_t word) const;
};

struct Command {
    std::string_view name;
    std::string_view arguments;  // For the message about a wrong number of them.
    std::size_t least;
    std::size_t most;
    void (*run)(const Invocation& invocation);
};

std::span<const Command> pool_commands();
std::span<const Command> admin_commands();
// What Redis client libraries send to connect.
std::span<const Command> redis_commands();

void run_command(const Invocation& invocation);

}  // namespace procpool::server
