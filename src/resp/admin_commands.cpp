#include <array>
#include <limits>

#include "base/text.hpp"
#include "resp/commands.hpp"
#include "resp/maps.hpp"

namespace procpool::resp {
namespace {

auto reply_when_done(const ReplyTo& to) {
    return [to](const Outcome& outcome) {
        outcome ? to.ok() : to.fail(Failure::from(Code::failed, outcome.problem()));
    };
}

void resize(const Invocation& command) {
    const auto pool = command.pool(1);
    if (!pool) return;
    const auto size = parse_count(command.words[2], 0, config::most_workers);
    const auto max_overflow = command.words.size() > 3
                                  ? parse_count(command.words[3], 0, config::most_workers)
                                  : Result<std::uint64_t>(pool->state().rules().max_overflow);
    if (!size || !max_overflow) {
        return command.to.fail({Code::other, (size ? max_overflow : size).problem().message});
    }
    if (*size + *max_overflow == 0) {
        return command.to.fail({Code::other, "size and max_overflow cannot both be 0"});
    }
    if (pool->settings().listen && *max_overflow > 0) {
        return command.to.fail({Code::other, "a pool with --listen has no overflow"});
    }
    command.door.backend().resize(*pool, *size, *max_overflow, reply_when_done(command.to));
}

void reload(const Invocation& command) {
    command.door.backend().reload(command.words.size() > 1 ? command.words[1] : "",
                                  [to = command.to](const std::optional<Failure>& failure) {
                                      failure ? to.fail(*failure) : to.ok();
                                  });
}

void retire(const Invocation& command) {
    const auto pid = parse_count(command.words[1], 1, std::numeric_limits<pid_t>::max());
    const bool at_once = command.words.size() > 2;
    if (!pid) return command.to.fail({Code::other, pid.problem().within("the pid").message});
    if (at_once && !same_word(command.words[2], "NOW")) {
        return command.to.fail({Code::other, quote(command.words[2]) + " is not NOW"});
    }
    if (!command.door.context().pools.replace(static_cast<pid_t>(*pid), at_once,
                                              reply_when_done(command.to))) {
        command.to.fail(
            {Code::other, "no worker has pid " + command.words[1] + "; WORKERS lists them"});
    }
}

void stop(const Invocation& command) {
    command.door.backend().stop("STOP", [to = command.to] { to.ok(); });
}

void events(const Invocation& command) {
    command.to.ok();
    command.door.subscribe(command.connection);
}

void calls(const Invocation& command) {
    command.to.reply([&](auto& out) { write_maps(out, command.door.backend().calls()); });
}

void stack(const Invocation& command) {
    const auto worker = command.door.context().pools.find_worker(command.words[1]);
    if (!worker) return command.to.fail({Code::other, worker.problem().message});
    auto job = (*worker)->read_stack([to = command.to](const std::string& text) {
        text.empty() ? to.fail({Code::other, "that worker has just ended"}) : to.text(text);
    });
    command.connection.add_pending(command.to, std::make_unique<PendingReport>(std::move(job)));
}

constexpr auto admin_table = std::to_array<Command>({
    {"RESIZE", "pool size [max_overflow]", 2, 3, resize, Effect::lasting},
    {"RELOAD", "[pool]", 0, 1, reload, Effect::lasting},
    {"RETIRE", "pid [NOW]", 1, 2, retire, Effect::lasting},
    {"STOP", "alone", 0, 0, stop, Effect::lasting},
    {"EVENTS", "alone", 0, 0, events},
    {"CALLS", "alone", 0, 0, calls},
    {"STACK", "id-or-pid", 1, 1, stack},
});

}  // namespace

std::span<const Command> admin_commands() { return admin_table; }

}  // namespace procpool::resp
