#include "resp/commands.hpp"

#include <fmt/format.h>

#include "base/text.hpp"

namespace procpool::resp {
namespace {

const Command* find(std::span<const Command> commands, std::string_view name) {
    for (const Command& command : commands) {
        if (same_word(command.name, name)) return &command;
    }
    return nullptr;
}

// A client that sent MULTI believes that nothing runs before EXEC, so nothing may.
bool refuse_in_multi(const Invocation& invocation) {
    const std::string& name = invocation.words[0];
    bool& in_multi = invocation.connection.mode().in_multi;
    if (!in_multi && !same_word(name, "MULTI")) return false;
    in_multi = !same_word(name, "EXEC") && !same_word(name, "DISCARD");
    invocation.to.fail({Code::other,
                        "there are no transactions, so nothing from MULTI to EXEC is run; use a "
                        "plain pipeline (in redis-py, transaction=False)"});
    return true;
}

}  // namespace

std::shared_ptr<lending::RunningPool> Invocation::pool(std::size_t word) const {
    auto found = door.context().pools.find(words[word]);
    if (!found) to.fail(door.context().pools.no_pool(words[word]));
    return found;
}

void run_command(const Invocation& invocation) {
    if (refuse_in_multi(invocation)) return;
    const auto& [door, connection, to, words] = invocation;
    const Command* command = find(pool_commands(), words[0]);
    if (command == nullptr) command = find(report_commands(), words[0]);
    if (command == nullptr) command = find(connection_commands(), words[0]);
    if (command == nullptr) {
        command = find(admin_commands(), words[0]);
        if (command == nullptr) {
            return to.fail({Code::other, fmt::format("unknown command {}; see procpool-protocol(7)",
                                                     quote(words[0]))});
        }
        if (!connection.mode().admin) {
            return to.fail(
                {Code::denied,
                 fmt::format("{} works only on the admin socket, PATH.admin", command->name)});
        }
    }
    if (words.size() - 1 < command->least || words.size() - 1 > command->most) {
        return to.fail({Code::other, fmt::format("wrong number of arguments; it is {} {}",
                                                 command->name, command->arguments)});
    }
    if (!connection.hung_up() || command->effect == Effect::lasting) command->run(invocation);
}

}  // namespace procpool::resp
