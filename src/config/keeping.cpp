#include "config/keeping.hpp"

#include <algorithm>
#include <filesystem>

#include "base/environment.hpp"
#include "base/text.hpp"

namespace procpool::config {
namespace {

std::optional<std::string> state_directory() {
    // systemd gives a list.
    if (const auto own = variable("STATE_DIRECTORY")) return own->substr(0, own->find(':'));
    if (const auto shared = variable("XDG_STATE_HOME")) return *shared + "/procpool";
    const auto home = variable("HOME");
    return home ? std::optional(*home + "/.local/state/procpool") : std::nullopt;
}

// /run/my.sock gives run%my.sock.db.
std::string file_name_for(const std::string& socket) {
    std::error_code ignored;
    std::string name;
    const auto path = std::filesystem::absolute(socket, ignored).lexically_normal();
    for (const char c : path.relative_path().string()) {
        c == '%' ? name += "%%" : name += (c == '/' ? '%' : c);
    }
    return name + ".db";
}

}  // namespace

std::string identity_of(const PoolSettings& pool) {
    const auto word = [](std::string_view text) { return " " + shell_quote(text); };
    std::string identity = pool.function ? "function" : "program";
    if (pool.function) {
        identity += word(pool.function->file + ":" + pool.function->name);
        return identity + " of " + std::string(name(pool.data));
    }
    for (const std::string& argument : pool.command) identity += word(argument);
    if (!pool.framing.suffix.empty()) identity += " with suffix" + word(pool.framing.suffix);
    return identity;
}

Outcome choose_keep_path(Settings& settings) {
    SupervisorSettings& own = settings.supervisor;
    if (own.keep_file == in_memory) return {};
    const bool needed = std::ranges::any_of(settings.pools, &PoolSettings::keeps_calls);
    std::string path = own.keep_file;
    if (const auto folder = state_directory(); path.empty() && folder) {
        path = *folder + '/' + file_name_for(own.socket);
    }
    if (path.empty() && needed) {
        return Problem{
            "--keep-results needs a file, and there is no HOME to put it in; give --keep-file "
            "PATH, "
            "or to lose kept calls at each stop, --keep-file :memory:"};
    }
    if (std::error_code ignored; needed || std::filesystem::exists(path, ignored)) {
        own.keep_path = path;
    }
    return {};
}

}  // namespace procpool::config
