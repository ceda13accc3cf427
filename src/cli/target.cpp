#include "cli/target.hpp"

#include <sysexits.h>

#include "base/socket_path.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "config/resolve.hpp"
#include "protocol/error_groups.hpp"

namespace procpool::cli {
namespace {

std::optional<std::chrono::milliseconds> limit_of(const Arguments& arguments,
                                                  const Option& option) {
    const auto text = arguments.value(option.name);
    if (!text) return std::nullopt;
    const auto limit = parse_duration(*text);
    if (!limit)
        throw Fatal(EX_USAGE, limit.problem().within("--" + std::string(option.name)).message);
    return *limit >= forever ? Options::forever
                             : std::chrono::ceil<std::chrono::milliseconds>(*limit);
}

Priority priority_of(const Arguments& arguments) {
    const std::string word = arguments.value(priority_option.name).value_or("normal");
    if (word == "high") return Priority::high;
    if (word == "low") return Priority::low;
    if (word == "normal") return Priority::normal;
    throw Fatal(EX_USAGE, "--priority: " + quote(word) + " is not high, normal or low");
}

std::map<std::string, std::string> params_of(const Arguments& arguments) {
    std::map<std::string, std::string> params;
    for (const auto& [name, text] : arguments.flags) {
        if (name != param_option.name) continue;
        const std::size_t sign = text.find('=');
        if (sign == 0 || sign == std::string::npos) {
            throw Fatal(EX_USAGE, "--param: " + quote(text) + " is not NAME=VALUE");
        }
        params[text.substr(0, sign)] = text.substr(sign + 1);
    }
    return params;
}

}  // namespace

std::string socket_of(const Arguments& arguments) {
    const auto given = arguments.value("socket");
    return given ? *given : Client::default_socket();
}

std::string admin_socket_of(const Arguments& arguments) {
    return admin_socket_path(socket_of(arguments));
}

Options options_of(const Arguments& arguments) {
    if (arguments.has(wait_option.name) && arguments.has(no_wait_option.name)) {
        throw Fatal(EX_USAGE, "give --wait or --nowait, not both");
    }
    return {.wait = limit_of(arguments, wait_option),
            .no_wait = arguments.has(no_wait_option.name),
            .timeout = limit_of(arguments, timeout_option),
            .key = arguments.value(key_option.name),
            .priority = priority_of(arguments),
            .id = arguments.value(id_option.name),
            .params = params_of(arguments)};
}

bool Target::textual() const {
    const std::string& framing = status["framing"].text;
    return framing == "line" || framing == "nul" ||
           (framing == "tagged" && status["data"].text != "bytes");
}

void Target::require_stdio() const {
    if (status["framing"].type != Value::Type::null) return;
    throw Error(Code::bad_request, "the workers of pool " + pool +
                                       " are servers; use `procpool with`, or the gateway");
}

Target find_target(Client& client, const std::optional<std::string>& named) {
    const std::string pool = named.value_or(std::string(config::default_pool));
    try {
        return {pool, client.status(pool)};
    } catch (const Error& error) {
        if (named || error.code() != Code::no_pool) throw;
        const auto pools = client.pools();
        if (pools.size() != 1) throw;
        return {pools[0], client.status(pools[0])};
    }
}

void order(Connection& connection, std::string_view command) {
    connection.explain_errors();
    connection.queue({&command, 1});
    const Value reply = connection.receive();
    if (reply.type == Value::Type::error) throw Error::from(reply);
}

int exit_status(Code code) {
    if (code == Code::no_supervisor) return EX_UNAVAILABLE;
    if (code == Code::pending) return 124;  // As from timeout(1).
    if (code == Code::no_call) return EX_NOINPUT;
    if (code == Code::cancelled) return EX_SOFTWARE;
    if (protocol::is_among(protocol::refusals, code)) return EX_TEMPFAIL;
    return protocol::may_have_run(code) ? EX_SOFTWARE : EX_USAGE;
}

}  // namespace procpool::cli
