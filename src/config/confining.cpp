#include "config/confining.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/socket_path.hpp"
#include "sandbox/paths.hpp"

namespace procpool::config {
namespace {

// What no worker may replace, each with the words for it.
using Guarded = std::vector<std::pair<std::string, std::string>>;

Guarded guarded_paths(const Settings& settings) {
    Guarded paths;
    // With a name in it, a path is also guarded against one who may write just that.
    const auto guard_whole = [&](const std::string& path, const std::string& what) {
        if (!path.empty()) paths.emplace_back(path + "/any", what);
    };
    const auto guard_socket = [&](const Address& address) {
        if (address.port().empty()) guard_whole(address.text(), quote(address.text()));
    };
    const SupervisorSettings& own = settings.supervisor;
    guard_whole(temp_directory(), "other workers' directories, which are in TMPDIR");
    guard_whole(settings.file, "the settings");
    guard_whole(own.socket, "the socket");
    guard_whole(own.log_file, "the log");
    guard_whole(own.keep_path, "the kept calls");
    guard_whole(own.http.token_file, "--http-token-file");
    guard_socket(own.http.address);
    for (const PoolSettings& pool : settings.pools) {
        guard_socket(pool.address());
        if (!pool.confinement) continue;
        const std::string whose = ", which pool " + pool.name;
        for (const sandbox::Grant& grant : pool.confinement->grants) {
            paths.emplace_back(grant.path, quote(grant.path) + whose + " is allowed");
        }
        // A template may do more than its forks.
        for (const std::string& path : pool.confinement->program_files) {
            if (pool.preload) guard_whole(path, quote(path) + whose + " preloads");
        }
    }
    return paths;
}

// What no worker may read.
Guarded secret_paths(const Settings& settings) {
    const SupervisorSettings& own = settings.supervisor;
    Guarded paths{{settings.file, "the settings"},
                  {own.http.token_file, "--http-token-file"},
                  {own.keep_path, "the kept calls"},
                  {own.log_file.empty() ? "/proc/self/fd/2" : own.log_file, "the log"},
                  {temp_directory(), "the directories of all workers, which are in TMPDIR"}};
    // A pipe or a terminal keeps nothing.
    std::erase_if(paths, [](const auto& secret) {
        std::error_code ignored;
        return secret.first.empty() || std::filesystem::is_other(secret.first, ignored);
    });
    return paths;
}

Outcome check_writing(const sandbox::Grant& grant, const Settings& settings) {
    if (grant.access != sandbox::Access::write) return {};
    for (const auto& [path, what] : guarded_paths(settings)) {
        if (!sandbox::can_redirect(grant.path, path)) continue;
        return Problem{
            fmt::format("with --allow-write {}, a worker could replace {}; give it a folder that "
                        "holds nothing else",
                        quote(grant.path), what)};
    }
    return {};
}

// Landlock cannot take a file out of a folder that it allows.
Outcome check_reading(const sandbox::Grant& grant, const Guarded& secrets) {
    if (grant.access != sandbox::Access::read && grant.access != sandbox::Access::write) return {};
    for (const auto& [path, what] : secrets) {
        if (!sandbox::contains_path(grant.path, path)) continue;
        return Problem{
            fmt::format("a worker may read {}, and so could read {} ({}); move that, or allow "
                        "only the files and folders that a worker needs",
                        quote(grant.path), what, quote(sandbox::real_name(path)))};
    }
    return {};
}

bool has_tokenless_port(const HttpSettings& http) {
    return !http.address.port().empty() && http.token_file.empty();
}

// Neither Landlock nor seccomp can refuse one port and allow the rest.
Outcome check_own_ports(const Settings& settings) {
    const HttpSettings& http = settings.supervisor.http;
    if (has_tokenless_port(http) && !http.open) {
        return Problem{
            "with --allow-net a worker could call this supervisor's own --http port; give "
            "--http-token-file, or put --http on a Unix socket"};
    }
    for (const PoolSettings& pool : settings.pools) {
        if (pool.confinement || (pool.gateway.port() + pool.listen.port()).empty()) continue;
        return Problem{
            fmt::format("with --allow-net a worker could call the port of pool {}, which is not "
                        "confined; put that pool on a Unix socket, or give it --sandbox",
                        pool.name)};
    }
    return {};
}

Outcome check_pool(const PoolSettings& pool, const Settings& settings, const Guarded& secrets) {
    for (const sandbox::Grant& grant : pool.confinement->grants) {
        if (auto safe = check_writing(grant, settings); !safe) return safe;
        if (auto safe = check_reading(grant, secrets); !safe) return safe;
    }
    return pool.allowed.network ? check_own_ports(settings) : Outcome();
}

}  // namespace

std::optional<Mistake> confine(PoolSettings& pool, const std::vector<Need>& needs) {
    if (!pool.sandbox) return std::nullopt;
    // Chromium does not start without a socket of its own.
    const bool runs_chromium = pool.function && std::ranges::any_of(needs, [](const Need& need) {
                                   const auto& [name, package] = need;
                                   return name == "chromium";
                               });
    sandbox::Program program{.words = pool.command,
                             .search = program_search(pool),
                             .server = pool.worker_socket.has_value(),
                             .binds = pool.worker_socket == WorkerSocket::path || runs_chromium,
                             .starts_in_own_directory = pool.own_directory.has_value()};
    // The words after a runner's file are not names of files. What it needs, a preset runs.
    if (pool.function) program.words = {pool.command.front(), pool.function->file};
    for (const auto& [name, package] : needs) program.words.push_back(name);
    auto made = sandbox::prepare(pool.allowed, program);
    if (!made) return Mistake{"sandbox", made.problem().message};
    pool.confinement = std::make_shared<sandbox::Confinement>(std::move(*made));
    return std::nullopt;
}

Outcome check_grants(Settings& settings) {
    const Guarded secrets = secret_paths(settings);
    std::vector<std::string> hidden{"/etc/procpool.toml"};  // It may be another supervisor's.
    for (const auto& [path, what] : secrets) hidden.push_back(path);
    for (PoolSettings& pool : settings.pools) {
        if (!pool.confinement) continue;
        if (const auto safe = check_pool(pool, settings, secrets); !safe) {
            return safe.problem().within("pool " + pool.name);
        }
        pool.confinement =
            std::make_shared<sandbox::Confinement>(sandbox::hiding(*pool.confinement, hidden));
    }
    return {};
}

std::vector<std::string> warn_of_grants(const Settings& settings) {
    std::vector<std::string> warnings;
    for (const PoolSettings& pool : settings.pools) {
        if (!pool.allowed.network || !has_tokenless_port(settings.supervisor.http)) continue;
        warnings.push_back(fmt::format(
            "pool {}: --http-open lets anyone call, and with --allow-net a worker can too",
            pool.name));
    }
    return warnings;
}

}  // namespace procpool::config
