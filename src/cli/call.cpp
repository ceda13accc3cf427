#include <filesystem>

#include "base/environment.hpp"
#include "base/units.hpp"
#include "cli/output.hpp"
#include "cli/target.hpp"

namespace procpool::cli {
namespace {

int stream(Client& client, const Target& target, std::string_view request, const Options& options) {
    bool in_line = false;
    const auto on_part = [&](std::string_view part) {
        print(part);
        in_line = !part.ends_with('\n');
    };
    client.stream(target.pool, request, on_part, options);
    if (in_line && target.textual()) print("\n");
    return EX_OK;
}

// std::filesystem::equivalent() refuses to compare sockets.
bool same_socket(const std::string& one, const std::string& other) {
    std::error_code unknown;
    return std::filesystem::weakly_canonical(one, unknown) ==
           std::filesystem::weakly_canonical(other, unknown);
}

int call(const Arguments& arguments) {
    Options options = options_of(arguments);
    options.once = arguments.value("once");
    const bool detach = arguments.has("detach");
    if (detach && arguments.has("stream"))
        throw Fatal(EX_USAGE, "give --detach or --stream, not both");
    auto pool = arguments.value("pool");
    auto lease = variable("PROCPOOL_LEASE");
    if (lease && !same_socket(socket_of(arguments), Client::default_socket())) lease.reset();
    if (const auto lent_by = variable("PROCPOOL_POOL"); lease && lent_by) {
        if (pool && pool != lent_by) lease.reset();
        if (!pool) pool = lent_by;
    }
    if (lease && (detach || options.once)) {
        throw Fatal(EX_USAGE,
                    "a call under a lease cannot be kept, so it cannot have --once or --detach");
    }
    Client client(socket_of(arguments));
    const Target target = find_target(client, pool);
    target.require_stdio();

    // The limit is above any --max-request, so the supervisor refuses what is cut short.
    std::string request = arguments.operand()
                              ? arguments.operands[0]
                              : require(read_all(STDIN_FILENO, 1025 * mebibyte), EX_IOERR);
    if (!arguments.operand() && target.textual() && request.ends_with('\n')) request.pop_back();
    if (detach) {
        print(as_line(client.submit(target.pool, request, options)));
        return EX_OK;
    }
    // Under a lease, a reply always comes whole.
    if (arguments.has("stream") && !lease) return stream(client, target, request, options);
    std::string reply =
        lease ? client.send(*lease, request, options) : client.call(target.pool, request, options);
    print(target.textual() ? as_line(std::move(reply)) : reply);
    return EX_OK;
}

}  // namespace

Command call_command() {
    return {.name = "call",
            .summary = "Send one request, from the argument or stdin, and print the reply",
            .options = {socket_option,
                        pool_option,
                        wait_option,
                        no_wait_option,
                        timeout_option,
                        key_option,
                        priority_option,
                        id_option,
                        param_option,
                        {"once", "KEY", "Run it once, however often it is sent with this key"},
                        {"detach", "", "Print a token for `procpool result`, and do not wait"},
                        {"stream", "", "Print the reply's parts as they come"}},
            .operand = "REQUEST",
            .run = call};
}

}  // namespace procpool::cli
