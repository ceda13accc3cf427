#pragma once

#include <memory>
#include <span>

#include "protocol/command_reader.hpp"
#include "resp/client_connection.hpp"
#include "resp/door.hpp"

namespace procpool::resp {

// One command as it arrived. Whoever runs it sees to its one reply, now or later.
struct Invocation {
    Door& door;
    ClientConnection& connection;
    const ReplyTo& to;
    protocol::Words& words;

    // The pool that a word names. If there is none, the reply has been given.
    [[nodiscard]] std::shared_ptr<lending::RunningPool> pool(std::size_t word) const;
};

// A reply that is being put together. Later commands of its connection wait for it.
class PendingReport final : public PendingCommand {
public:
    explicit PendingReport(io::Background::Job job) : job_(std::move(job)) {}
    [[nodiscard]] Awaits awaits() const override { return Awaits::report; }

private:
    io::Background::Job job_;
};

// Whether a command is still run for a client that has hung up.
enum class Effect { only_its_reply, lasting };

struct Command {
    std::string_view name;
    std::string_view arguments;  // For the message about a wrong number of them.
    std::size_t least;
    std::size_t most;
    void (*run)(const Invocation& invocation);
    Effect effect = Effect::only_its_reply;
};

std::span<const Command> pool_commands();
std::span<const Command> report_commands();
std::span<const Command> admin_commands();
std::span<const Command> connection_commands();

void run_command(const Invocation& invocation);

}  // namespace procpool::resp
