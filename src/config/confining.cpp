#include "config/confining.hpp"

#include <fmt/format.h>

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

bool has_open_port(const Settings& settings) {
    const HttpSettings& http = settings.supervisor.http;
    return (!http.address.port().empty() && http.token_file.empty()) ||
           std::ranges::any_of(settings.pools, [](const PoolSettings& pool) {
               return !pool.confinement && !(pool.gateway.port() + pool.listen.port()).empty();
           });
}

}  // namespace

std::optional<Mistake> confine(PoolSettings& pool, const std::vector<Need>& needs) {
    if (!pool.sandbox) return std::nullopt;
    const bool has_helper = pool.function && !pool.function->helpers.empty();
    sandbox::Program program{
        .words = pool.command,
        .search = program_search(pool),
        .server = pool.worker_socket.has_value(),
        .binds = pool.worker_socket == WorkerSocket::path || has_helper};  // As Chromium does.
    // The words after a runner's file are not names of files. What it needs, a preset runs.
    if (pool.function) program.words = {pool.command.front(), pool.function->file};
    for (const auto& [name, package] : needs) program.words.push_back(name);
    auto made = sandbox::prepare(pool.allowed, program);
    if (!made) return Mistake{"sandbox", made.problem().message};
    pool.confinement = std::make_shared<sandbox::Confinement>(std::move(*made));
    return std::nullopt;
}

Outcome check_grants(const Settings& settings) {
    for (const PoolSettings& pool : settings.pools) {
        if (!pool.confinement) continue;
        for (const auto& [folder, access] : pool.confinement->grants) {
            if (access != sandbox::Access::write) continue;
            for (const auto& [path, what] : guarded_paths(settings)) {
                if (!sandbox::can_redirect(folder, path)) continue;
                return Problem{
                    fmt::format("pool {}: with --allow-write {}, a worker could replace "
                                "{}; give it a folder that holds nothing else",
                                pool.name, quote(folder), what)};
            }
        }
    }
    return {};
}

std::vector<std::string> warn_of_grants(const Settings& settings) {
    std::vector<std::string> warnings;
    for (const PoolSettings& pool : settings.pools) {
        if (!pool.confinement) continue;
        const auto warn = [&](const std::string& text) {
            warnings.push_back(fmt::format("pool {}: {}", pool.name, text));
        };
        for (const sandbox::Grant& grant : pool.confinement->grants) {
            if (sandbox::contains_path(grant.path, temp_directory())) {
                warn(quote(grant.path) +
                     " holds the directories of all workers, so each can read "
                     "the others' files; allow less, or set TMPDIR");
            }
            if (grant.access == sandbox::Access::read &&
                sandbox::contains_path(grant.path, settings.supervisor.http.token_file)) {
                warn(quote(grant.path) + " holds --http-token-file, so a worker can read it");
            }
        }
        if (pool.allowed.network && has_open_port(settings)) {
            warn(
                "with --allow-net a worker can call this supervisor's own ports; give --http a "
                "token file, and put gateways on Unix sockets");
        }
    }
    return warnings;
}

}  // namespace procpool::config
