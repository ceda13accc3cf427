#include "config/check.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <set>
#include <tuple>

#include "base/socket_path.hpp"
#include "base/text.hpp"
#include "config/http.hpp"

namespace procpool::config {
namespace {

namespace fs = std::filesystem;

// A helper is named by its place in %{dir}, but only the template loads it.
PoolSettings without_helper(PoolSettings pool) {
    if (pool.function && !pool.function->helpers.empty()) {
        std::erase(pool.command, pool.function->file);
    }
    return pool;
}

}  // namespace

bool is_name(std::string_view name) {
    return !name.empty() && name.size() <= 64 && std::ranges::all_of(name, [](unsigned char c) {
        return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
    });
}

bool mentions(const PoolSettings& pool, std::string_view text) {
    return std::ranges::any_of(pool.command, [&](auto& word) { return contains(word, text); }) ||
           std::ranges::any_of(pool.env, [&](auto& pair) { return contains(pair.second, text); });
}

bool could_preload(const PoolSettings& pool) {
    return !pool.binds() &&
           std::ranges::none_of(std::array{"%{slot}", "%{index}", "%{dir}", "%{socket}"},
                                [&](const char* name) { return mentions(pool, name); });
}

std::optional<Mistake> find_mistake(const PoolSettings& pool, const std::vector<Need>& needs) {
    const protocol::Framing& framing = pool.framing;
    const pool::Rules& rules = pool.rules;
    const sandbox::Wishes& allowed = pool.allowed;
    const bool batched = rules.traits.batch > 1;
    const bool awaits_nonce =
        contains(framing.until + framing.until_line, protocol::nonce_placeholder);
    const std::initializer_list<std::tuple<bool, const char*, const char*>> mistakes{
        {!is_name(pool.name), "", "a pool's name is 1 to 64 letters, digits, '.', '-' or '_'"},
        {pool.command.empty(), "",
         "no program; give -- PROGRAM, --shell, --function or --preset, or in a file, command"},
        {mentions(pool, std::string_view("\0", 1)), "command",
         "a command or variable cannot contain NUL"},
        {rules.capacity() == 0, "size",
         "--size and --max-overflow are both 0, so there can be no worker"},
        {rules.spares > rules.capacity(), "spares",
         "--spares is more than --size and --max-overflow allow"},
        {!framing.until.empty() && framing.last_line, "until-line",
         "give --until or --until-line, not both"},
        {!framing.delimited() && framing.marked(), "framing",
         "--until and --until-line need --framing line or nul"},
        {framing.kind == protocol::Framing::Kind::length && !framing.suffix.empty(), "suffix",
         "--suffix cannot be used with --framing length"},
        {rules.traits.shared() && (batched || pool.reset || pool.vectorized), "concurrency",
         "under --concurrency calls come one by one and overlap, so it cannot go with --batch, "
         "--vectorized or --reset"},
        {batched && pool.reset, "batch", "--reset follows each call, so it cannot go with --batch"},
        {batched && pool.stderr_use != Stderr::log, "batch",
         "in a --batch there is no telling which call wrote to stderr, so --stderr must be log"},
        {awaits_nonce && !framing.has_nonce(), framing.last_line ? "until-line" : "until",
         "the reply's end has %{nonce}, but --suffix does not tell it to the worker"},
        {!pool.has_probe() && (pool.probe_reply || rules.traits.probe_every < forever),
         pool.probe_reply ? "probe-reply" : "probe-every",
         "--probe-reply and --probe-every need --probe or --probe-http"},
        {pool.probe && !pool.probe_http.empty(), "probe-http",
         "give --probe or --probe-http, not both"},
        {!pool.probe_http.empty() && !parse_probe_target(pool.probe_http), "probe-http",
         "--probe-http takes a path such as /health, or a URL such as http://example.com/health, "
         "with no space in it"},
        {!pool.probe_http.empty() && pool.worker_socket == WorkerSocket::fastcgi, "probe-http",
         "a FastCGI worker does not speak HTTP, so it cannot have --probe-http"},
        {pool.gateway_http && !pool.gateway, "gateway-http", "--gateway-http needs --gateway"},
        {pool.listen && pool.binds(), "listen",
         "--listen needs workers that inherit their listener: --worker-socket fastcgi or systemd"},
        {pool.preload && pool.binds(), "worker-socket",
         "--preload needs a server that inherits its listener (--worker-socket fastcgi or "
         "systemd), since all forks would have the address that the template bound"},
        {pool.preload && pool.function && !pool.function->helpers.empty() && !needs.empty(),
         "preload", "this preset's worker runs a second process, which --preload cannot fork"},
        {pool.preload && !could_preload(without_helper(pool)), "command",
         "with --preload all workers have the same arguments and variables, so these cannot hold "
         "%{slot}, %{index}, %{dir} or %{socket}"},
        {!pool.sandbox &&
             (allowed.network || allowed.readable.size() + allowed.writable.size() > 0),
         "", "--allow-read, --allow-write and --allow-net need --sandbox"},
        {pool.sandbox && pool.preload_anyway, "preload-anyway",
         "with --preload-anyway forks share sockets or files, so it cannot go with --sandbox"},
        {pool.sandbox && !allowed.network && pool.worker_socket == WorkerSocket::port,
         "worker-socket",
         "under --sandbox a server cannot bind a port; give --allow-net, or another "
         "--worker-socket"},
        {allowed.network && pool.worker_socket == WorkerSocket::path, "worker-socket",
         "under --allow-net a server can make no Unix socket, since it could connect that to any "
         "other; give --worker-socket port or systemd"},
        {mentions(pool, "%{port}") && pool.worker_socket != WorkerSocket::port, "command",
         "%{port} needs --worker-socket port"},
        {mentions(pool, "%{socket}") &&
             (!pool.worker_socket || pool.worker_socket == WorkerSocket::port),
         "command", "%{socket} needs --worker-socket path"},
        {pool.worker_socket == WorkerSocket::path && !mentions(pool, "%{socket}"), "worker-socket",
         "--worker-socket path needs %{socket} in the worker's arguments or --env"},
    };
    for (const auto& [made, key, message] : mistakes) {
        if (made) return Mistake{key, message};
    }
    for (const auto& [key, request] : {std::pair("probe", pool.probe), {"reset", pool.reset}}) {
        if (const auto fits = framing.check(request.value_or("")); !fits && !pool.worker_socket) {
            return Mistake{key, fmt::format("--{}: {}", key, fits.problem().message)};
        }
    }
    if (std::error_code ignored; !pool.cwd.empty() && !fs::is_directory(pool.cwd, ignored)) {
        return Mistake{"cwd", "--cwd " + quote(pool.cwd) + " is not a directory"};
    }
    if (const auto found = check_programs(pool, needs); !found) {
        return Mistake{"command", found.problem().message};
    }
    return std::nullopt;
}

Outcome check_addresses(const Settings& settings) {
    const SupervisorSettings& supervisor = settings.supervisor;
    const std::string admin = admin_socket_path(supervisor.socket);
    if (const auto fits = unix_address(admin); !fits) return fits.problem().within("--socket");
    std::set<std::string> taken{supervisor.socket, admin, supervisor.metrics_listen.text()};
    if (const Address& http = supervisor.http.address; http && !taken.insert(http.text()).second) {
        return Problem{"--http " + http.text() + " is given for something else too"};
    }
    for (const PoolSettings& pool : settings.pools) {
        const Address& address = pool.address();
        if (address && !taken.insert(address.text()).second) {
            return Problem{fmt::format("pool {}: --{} {} is given for something else too",
                                       pool.name, pool.listen ? "listen" : "gateway",
                                       address.text())};
        }
    }
    return {};
}

}  // namespace procpool::config
