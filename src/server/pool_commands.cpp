#include <array>

#include "base/text.hpp"
#include "server/commands.hpp"
#include "server/reports.hpp"
#include "server/supervisor.hpp"

namespace procpool::server {
namespace {

using Kind = pool::Patience::Kind;

struct Options {
    pool::Patience patience;
    std::optional<Duration> timeout;
};

Result<Duration> parse_limit(std::string_view word, std::uint64_t least) {
    if (same_word(word, "FOREVER")) return forever;
    const auto milliseconds = parse_count(word, least, 1'000'000'000'000);
    if (!milliseconds) return milliseconds.problem();
    return Duration(std::chrono::milliseconds(*milliseconds));
}

struct Allowed {
    bool wait = false;
    bool timeout = false;
};

Result<Options> parse_options(std::span<const std::string> words, Allowed allowed) {
    Options options;
    for (std::size_t i = 0; i < words.size(); ++i) {
        const bool may_wait = allowed.wait && options.patience.kind == Kind::usual;
        const bool wait = may_wait && same_word(words[i], "WAIT");
        const bool timeout = allowed.timeout && !options.timeout && same_word(words[i], "TIMEOUT");
        if (may_wait && same_word(words[i], "NOWAIT")) {
            options.patience = {Kind::none};
        } else if (!wait && !timeout) {
            return Problem{quote(words[i]) + " is not an option here; quote a request with spaces"};
        } else if (const auto limit = parse_limit(++i < words.size() ? words[i] : "", wait ? 0 : 1);
                   !limit) {
            return limit.problem().within(wait ? "WAIT" : "TIMEOUT");
        } else if (wait) {
            options.patience = {Kind::named, *limit};
        } else {
            options.timeout = *limit;
        }
    }
    return options;
}

// If there are none, the reply has been given.
std::optional<Options> options_from(const Invocation& command, std::size_t first, Allowed allowed) {
    const auto options = parse_options(std::span(command.words).subspan(first), allowed);
    if (options) return *options;
    command.to.fail({Code::other, options.problem().message});
    return std::nullopt;
}

void call(const Invocation& command) {
    auto pool = command.pool(1);
    if (!pool) return;
    const auto options = options_from(command, 3, {.wait = true, .timeout = true});
    if (!options) return;
    if (const auto fits = check_request(pool->settings(), command.words[2]); !fits) {
        return command.to.fail({Code::bad_request, fits.problem().message});
    }
    command.connection.start(std::make_unique<Call>(command.connection, command.to, std::move(pool),
                                                    options->patience, std::move(command.words[2]),
                                                    options->timeout));
}

void checkout(const Invocation& command) {
    auto pool = command.pool(1);
    if (!pool) return;
    const auto options = options_from(command, 2, {.wait = true});
    if (!options) return;
    command.connection.start(std::make_unique<Checkout>(command.connection, command.to,
                                                        std::move(pool), options->patience,
                                                        command.supervisor.clients().leases()));
}

void send(const Invocation& command) {
    const auto options = options_from(command, 3, {.timeout = true});
    if (!options) return;
    command.supervisor.clients().leases().send(command.to, command.words[1],
                                               std::move(command.words[2]), options->timeout);
}

void checkin(const Invocation& command) {
    const bool failed = command.words.size() > 2;
    if (failed && !same_word(command.words[2], "FAIL")) {
        return command.to.fail({Code::other, quote(command.words[2]) + " is not FAIL"});
    }
    command.supervisor.clients().leases().checkin(command.to, command.words[1], failed);
}

void pools(const Invocation& command) {
    command.to.reply([&](protocol::Writer& out) {
        out.array(command.supervisor.pools().list().size());
        for (const auto& pool : command.supervisor.pools().list()) out.text(pool->name());
    });
}

void status(const Invocation& command) {
    const auto pool = command.pool(1);
    if (pool) command.to.reply([&](protocol::Writer& out) { write_status(out, *pool); });
}

void workers(const Invocation& command) {
    const auto pool = command.pool(1);
    MemoryGauge& gauge = command.supervisor.pools().gauge();
    if (pool) command.to.reply([&](protocol::Writer& out) { write_workers(out, *pool, gauge); });
}

void metrics(const Invocation& command) { command.to.text(command.supervisor.metrics()); }

constexpr auto commands = std::to_array<Command>({
    {"CALL", "pool request [NOWAIT | WAIT ms|FOREVER] [TIMEOUT ms]", 2, 6, call},
    {"SEND", "lease request [TIMEOUT ms]", 2, 4, send},
    {"CHECKOUT", "pool [NOWAIT | WAIT ms|FOREVER]", 1, 3, checkout},
    {"CHECKIN", "lease [FAIL]", 1, 2, checkin},
    {"POOLS", "alone", 0, 0, pools},
    {"STATUS", "pool", 1, 1, status},
    {"WORKERS", "pool", 1, 1, workers},
    {"METRICS", "alone", 0, 0, metrics},
});

}  // namespace

std::span<const Command> pool_commands() { return commands; }

}  // namespace procpool::server
