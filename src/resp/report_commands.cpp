// The commands that tell how the pools are doing.

#include <array>

#include "resp/commands.hpp"
#include "resp/maps.hpp"

namespace procpool::resp {
namespace {

void pools(const Invocation& command) {
    const auto& all = command.door.context().pools.list();
    command.to.reply([&](protocol::Writer& out) {
        out.array(all.size());
        for (const auto& pool : all) out.text(pool->name());
    });
}

void status(const Invocation& command) {
    const auto pool = command.pool(1);
    if (!pool) return;
    command.to.reply([&](auto& out) { write_map(out, command.door.backend().status(*pool)); });
}

void workers(const Invocation& command) {
    auto pool = command.pool(1);
    if (!pool) return;
    const auto reply = [to = command.to](const std::vector<io::Fields>& each) {
        to.reply([&](protocol::Writer& out) { write_maps(out, each); });
    };
    command.connection.add_pending(
        command.to,
        std::make_unique<PendingReport>(command.door.backend().workers(std::move(pool), reply)));
}

void metrics(const Invocation& command) {
    auto job =
        command.door.backend().metrics([to = command.to](const auto& page) { to.text(page); });
    command.connection.add_pending(command.to, std::make_unique<PendingReport>(std::move(job)));
}

constexpr auto report_table = std::to_array<Command>({
    {"POOLS", "alone", 0, 0, pools},
    {"STATUS", "pool", 1, 1, status},
    {"WORKERS", "pool", 1, 1, workers},
    {"METRICS", "alone", 0, 0, metrics},
});

}  // namespace

std::span<const Command> report_commands() { return report_table; }

}  // namespace procpool::resp
