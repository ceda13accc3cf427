#include "config/check.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <set>

#include "base/environment.hpp"
#include "base/socket_path.hpp"
#include "base/text.hpp"

namespace procpool::config {
namespace {

namespace fs = std::filesystem;

// Names go into metric labels and log lines as they are.
bool is_name(std::string_view name) {
    return !name.empty() && name.size() <= 64 && std::ranges::all_of(name, [](unsigned char c) {
        return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
    });
}

bool mentions(const PoolSettings& pool, std::string_view text) {
    return std::ranges::any_of(pool.command, [&](auto& word) { return contains(word, text); }) ||
           std::ranges::any_of(pool.env, [&](auto& pair) { return contains(pair.second, text); });
}

bool is_program(const fs::path& path) {
    std::error_code ignored;
    return fs::is_regular_file(path, ignored) && ::access(path.c_str(), X_OK) == 0;
}

Outcome check_program(const PoolSettings& pool) {
    std::error_code ignored;
    if (!pool.cwd.empty() && !fs::is_directory(pool.cwd, ignored)) {
        return Problem{"--cwd " + quote(pool.cwd) + " is not a directory"};
    }
    const std::string& program = pool.command.front();
    if (contains(program, "%{")) return {};
    const fs::path base = pool.cwd;
    if (contains(program, "/")) {
        if (is_program(base / program)) return {};
        const bool exists = fs::exists(base / program, ignored);
        return Problem{"the program " + quote(program) +
                       (exists ? " is not an executable file" : " does not exist")};
    }
    const std::string search = pool.env.contains("PATH")
                                   ? pool.env.at("PATH")
                                   : variable("PATH").value_or("/bin:/usr/bin");
    for (const auto directory : split(search, ':')) {
        if (is_program(base / directory / program)) return {};
    }
    return Problem{"the program " + quote(program) + " was not found on PATH" +
                   (contains(program, " ") ? "; for a command line, use --shell" : "")};
}

Outcome check_requests(const PoolSettings& pool) {
    for (const auto& [flag, request] :
         {std::pair("--probe", pool.probe), {"--reset", pool.reset}}) {
        if (const auto fits = pool.framing.check(request.value_or("")); !fits) {
            return fits.problem().within(flag);
        }
    }
    return {};
}

}  // namespace

Outcome check_pool(const PoolSettings& pool) {
    const protocol::Framing& framing = pool.framing;
    const pool::Rules& rules = pool.rules;
    const bool awaits_nonce =
        contains(framing.until + framing.until_line, protocol::nonce_placeholder);
    const std::initializer_list<std::pair<bool, const char*>> mistakes{
        {!is_name(pool.name), "a pool's name is 1 to 64 letters, digits, '.', '-' or '_'"},
        {pool.command.empty(), "no program; give -- PROGRAM, --shell or --preset"},
        {mentions(pool, std::string_view("\0", 1)), "a command or variable cannot contain NUL"},
        {rules.capacity() == 0, "--size and --max-overflow are both 0, so there can be no worker"},
        {rules.spares > rules.capacity(), "--spares is more than --size and --max-overflow allow"},
        {!framing.until.empty() && framing.last_line, "give --until or --until-line, not both"},
        {!framing.delimited() && (framing.marked() || !framing.suffix.empty()),
         "--suffix, --until and --until-line need --framing line or nul"},
        {awaits_nonce && !framing.has_nonce(),
         "the reply's end has %{nonce}, but --suffix does not tell it to the worker"},
        {pool.one_shot() && (pool.probe || pool.reset),
         "under --framing eof a worker is used once, so it cannot have --probe or --reset"},
        {!pool.probe && (pool.probe_reply || rules.traits.probe_every < forever),
         "--probe-reply and --probe-every need --probe"},
        {mentions(pool, "%{port}") && pool.worker_socket != WorkerSocket::port,
         "%{port} needs --worker-socket port"},
        {mentions(pool, "%{socket}") &&
             (!pool.worker_socket || pool.worker_socket == WorkerSocket::port),
         "%{socket} needs --worker-socket path"},
        {pool.worker_socket == WorkerSocket::path && !mentions(pool, "%{socket}"),
         "--worker-socket path needs %{socket} in the worker's arguments or --env"},
    };
    for (const auto& [made, message] : mistakes) {
        if (made) return Problem{message};
    }
    if (auto fit = check_requests(pool); !fit) return fit;
    return check_program(pool);
}

Outcome check_addresses(const Settings& settings) {
    const SupervisorSettings& supervisor = settings.supervisor;
    const std::string admin = admin_socket_path(supervisor.socket);
    if (const auto fits = unix_address(admin); !fits) return fits.problem().within("--socket");
    std::set<std::string> taken{supervisor.socket, admin, supervisor.metrics_listen.text()};
    for (const PoolSettings& pool : settings.pools) {
        if (pool.gateway && !taken.insert(pool.gateway.text()).second) {
            return Problem{fmt::format("pool {}: --gateway {} is given for something else too",
                                       pool.name, pool.gateway.text())};
        }
    }
    return {};
}

}  // namespace procpool::config
