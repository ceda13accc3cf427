// The commands about the connection itself. Redis client libraries send most of them to connect.
#include <fmt/format.h>

#include <array>

#include "base/random.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "resp/commands.hpp"

namespace procpool::resp {
namespace {

constexpr std::size_t any = protocol::CommandReader::most_words;

// Some libraries choose their features by it.
constexpr std::string_view redis_version = "7.0.0";

void ping(const Invocation& command) {
    if (command.words.size() > 1) return command.to.text(command.words[1]);
    // A health check that passes would keep a balancer sending callers to be refused.
    if (command.door.backend().refusing()) {
        return command.to.fail({Code::stopping, "the supervisor is stopping"});
    }
    command.to.reply([](protocol::Writer& out) { out.simple("PONG"); });
}

void echo(const Invocation& command) { command.to.text(command.words[1]); }

void hello(const Invocation& command) {
    protocol::Version& version = command.connection.mode().version;
    if (command.words.size() > 1) {
        if (command.words[1] != "2" && command.words[1] != "3") {
            return command.to.fail({Code::other, "NOPROTO: the protocol versions are 2 and 3"});
        }
        version = command.words[1] == "2" ? protocol::Version::resp2 : protocol::Version::resp3;
    }
    ReplyTo to = command.to;
    to.version = version;
    to.reply([&](protocol::Writer& out) {
        out.map(7).text("server").text("procpool").text("version").text(PROCPOOL_VERSION);
        out.text("proto").integer(static_cast<int>(version));
        out.text("id").integer(static_cast<std::uint64_t>(to.client));
        out.text("mode").text("standalone").text("role").text("master").text("modules").array(0);
    });
}

void info(const Invocation& command) {
    command.to.text(
        fmt::format("# Server\r\nredis_version:{}\r\nprocpool_version:{}\r\nprocess_id:{}\r\n"
                    "connected_clients:{}\r\nloading:0\r\nrole:master\r\n",
                    redis_version, PROCPOOL_VERSION, ::getpid(), command.door.count()));
}

void client(const Invocation& command) {
    const std::string& verb = command.words[1];
    if (same_word(verb, "SETNAME") || same_word(verb, "SETINFO")) return command.to.ok();
    if (same_word(verb, "GETNAME")) return command.to.reply([](auto& out) { out.null(); });
    if (!same_word(verb, "ID")) {
        return command.to.fail({Code::other, "unknown subcommand " + quote(verb)});
    }
    command.to.reply(
        [&](auto& out) { out.integer(static_cast<std::uint64_t>(command.to.client)); });
}

void select(const Invocation& command) {
    if (command.words[1] == "0") return command.to.ok();
    command.to.fail({Code::other, "there is only database 0"});
}

void describe(const Invocation& command) {
    const bool docs = command.words.size() > 1 && same_word(command.words[1], "DOCS");
    command.to.reply([&](protocol::Writer& out) { docs ? out.map(0) : out.array(0); });
}

void quit(const Invocation& command) {
    command.to.ok();
    command.connection.close_after_replies();
}

void unordered(const Invocation& command) {
    command.to.ok();
    command.connection.stop_ordering();
}

void explain(const Invocation& command) {
    command.connection.mode().explains = true;
    command.to.ok();
}

void withdraw(const Invocation& command) {
    command.connection.withdraw(Outbox::withdrawal());
    command.to.ok();
}

// A token begins with the id of its connection.
ClientConnection* owner_of(const Door& door, std::string_view token) {
    const auto id = parse_count(token.substr(0, token.find('-')), 0, UINT64_MAX);
    ClientConnection* owner = id ? door.find(static_cast<pool::ClientId>(*id)) : nullptr;
    return owner != nullptr && owner->mode().token == token ? owner : nullptr;
}

// These come by another connection, since the pipeline's own may be too full to be read.
void pipeline(const Invocation& command) {
    using enum Outbox::Steering;
    const protocol::Words& words = command.words;
    if (words.size() == 2 && same_word(words[1], "TOKEN")) {
        std::string& token = command.connection.mode().token;
        const auto id = static_cast<std::uint64_t>(command.connection.id());
        if (token.empty()) token = fmt::format("{}-{}", id, random_token());
        return command.to.text(token);
    }
    const auto what = same_word(words[1], "WAITS")      ? std::optional(ask)
                      : same_word(words[1], "WITHDRAW") ? std::optional(withdraw)
                      : same_word(words[1], "ABANDON")  ? std::optional(abandon)
                                                        : std::nullopt;
    if (!what || words.size() != 4) {
        return command.to.fail(
            {Code::other, "it is PIPELINE TOKEN, or PIPELINE WAITS|WITHDRAW|ABANDON token number"});
    }
    const auto number = parse_count(words[3], 1, UINT64_MAX);
    if (!number) return command.to.fail(Failure::from(Code::other, number.problem()));
    ClientConnection* owner = owner_of(command.door, words[2]);
    command.to.integer(owner != nullptr && owner->steer(*number, *what) ? 1 : 0);
}

constexpr auto connection_table = std::to_array<Command>({
    {"PING", "[text]", 0, 1, ping},
    {"ECHO", "text", 1, 1, echo},
    {"HELLO", "[2|3]", 0, any, hello},
    {"INFO", "", 0, any, info},
    {"CLIENT", "SETNAME|SETINFO|GETNAME|ID", 1, any, client},
    {"SELECT", "0", 1, 1, select},
    {"COMMAND", "", 0, any, describe},
    {"UNORDERED", "alone", 0, 0, unordered},
    {"EXPLAIN", "alone", 0, 0, explain},
    {"WITHDRAW", "alone", 0, 0, withdraw},
    {"PIPELINE", "TOKEN | WAITS|WITHDRAW|ABANDON token number", 1, 3, pipeline},
    {"QUIT", "alone", 0, 0, quit, Effect::lasting},
});

}  // namespace

std::span<const Command> connection_commands() { return connection_table; }

}  // namespace procpool::resp
