#include <fmt/format.h>
#include <sysexits.h>

#include <algorithm>
#include <filesystem>

#include "base/socket_path.hpp"
#include "base/text.hpp"
#include "cli/child.hpp"
#include "cli/output.hpp"
#include "cli/settings_flags.hpp"
#include "config/check.hpp"
#include "config/confining.hpp"
#include "config/keeping.hpp"
#include "config/resolve.hpp"
#include "supervisor/supervisor.hpp"

namespace procpool::cli {
namespace {

using Setup = supervisor::Supervisor::Setup;

// Under socket activation, the socket is the one that was passed for nothing else.
Result<std::string> choose_socket(const config::Settings& settings,
                                  const supervisor::systemd::Sockets& passed) {
    if (!settings.supervisor.socket.empty()) return settings.supervisor.socket;
    for (const auto& entry : passed) {
        const std::string& path = entry.first;
        const auto is_at = [&](const Address& address) {
            return supervisor::systemd::stands_for(path, address);
        };
        const bool taken = is_at(settings.supervisor.http.address) ||
                           std::ranges::any_of(settings.pools, [&](const auto& pool) {
                               return is_at(pool.gateway) || is_at(pool.listen);
                           });
        if (path.starts_with('/') && !path.ends_with(".admin") && !taken) return path;
    }
    return default_socket_path();
}

Setup read_setup(const Arguments& arguments) {
    Setup setup{.settings = {},
                .inherited = require(supervisor::systemd::take_sockets(), EX_CONFIG)};
    config::Flags flags;
    read_settings(arguments, flags);
    const std::string file = arguments.value("config").value_or("");
    const auto resolve = [flags, file] { return config::resolve(flags.source(), file); };
    setup.settings = require(resolve(), EX_CONFIG);
    const auto complete = [socket =
                               require(choose_socket(setup.settings, setup.inherited), EX_CONFIG),
                           detached = arguments.has("detach")](
                              Result<config::Settings> settings) -> Result<config::Settings> {
        if (!settings) return settings;
        config::SupervisorSettings& own = settings->supervisor;
        if (own.socket.empty()) own.socket = socket;
        if (own.log_file.empty() && detached) own.log_file = socket + ".log";
        if (const auto checked = config::check_addresses(*settings); !checked)
            return checked.problem();
        if (const auto chosen = config::choose_keep_path(*settings); !chosen)
            return chosen.problem();
        // Again, now that the socket and the files are known.
        if (const auto safe = config::check_grants(*settings); !safe) return safe.problem();
        return settings;
    };
    setup.settings = require(complete(std::move(setup.settings)), EX_CONFIG);
    setup.load = [resolve, complete, file]() -> Result<config::Settings> {
        // A pipe has been read already, and opening it again could wait for ever.
        std::error_code ignored;
        if (std::filesystem::is_other(file, ignored) && file != "/dev/null") {
            return Problem{printable(file) + " is not a regular file, so it cannot be read again"};
        }
        return complete(resolve());
    };
    return setup;
}

// Whoever started us may be waiting for the end of a pipe that we inherited.
void close_all_but(int kept) {
    for (int fd = STDERR_FILENO + 1; fd < kept; ++fd) ::close(fd);
    ::closefrom(kept + 1);
}

// Tells the parent a newline when it is ready. Otherwise it tells why not, and exits.
int run_detached(Setup setup, Fd parent) {
    ::setsid();
    if (setup.inherited.empty()) close_all_but(parent.get());
    redirect_to_null({STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO});
    int status = EX_OK;
    setup.report = [&](const Outcome& outcome) {
        if (!outcome) status = EX_TEMPFAIL;
        const bool heard = write_all(parent.get(), outcome ? "\n" : in_lines(outcome.problem()));
        parent.close();
        return outcome && heard;
    };
    setup.detached = true;
    const auto ran = supervisor::Supervisor::run(std::move(setup));
    if (!ran) write_all(parent.get(), ran.problem().message);
    return ran ? status : EX_CONFIG;
}

int detach(Setup setup) {
    Pipe report = require(make_pipe(), EX_OSERR);
    const pid_t child = fork_child();
    if (child == 0) {
        report.reader.close();
        return run_detached(std::move(setup), std::move(report.writer));
    }
    report.writer.close();
    const std::string said = require(read_all(report.reader.get(), mebibyte), EX_OSERR);
    if (said == "\n") return EX_OK;
    const int status = await_child(child);
    throw Fatal(
        status == EX_OK ? EX_SOFTWARE : status,
        said.empty() ? "the supervisor died; see " + setup.settings.supervisor.log_file : said);
}

int serve(const Arguments& arguments) {
    Setup setup = read_setup(arguments);
    print_warnings(setup.settings);
    if (arguments.has("check")) {
        for (const config::PoolSettings& pool : setup.settings.pools) {
            print(fmt::format("pool {} is valid: size {}, max overflow {}\n", pool.name,
                              pool.rules.size, pool.rules.max_overflow));
            if (pool.confinement) print(sandbox::describe(*pool.confinement));
        }
        return EX_OK;
    }
    if (arguments.has("detach")) return detach(std::move(setup));
    require(supervisor::Supervisor::run(std::move(setup)), EX_CONFIG);
    return EX_OK;
}

}  // namespace

Command serve_command() {
    std::vector<Option> options{{"config", "FILE", "Read settings from a TOML file; flags win"},
                                {"check", "", "Check the settings, and exit"},
                                {"detach", "", "Go into the background once ready"},
                                {"pool", "NAME", "Begin a pool; earlier flags apply to all"}};
    add_settings(options, [](const config::Setting&) { return true; });
    return {.name = "serve",
            .summary = "Run the supervisor",
            .options = std::move(options),
            .tail = "PROGRAM [ARGUMENT...]",
            .run = serve,
            .lead =
                "Most pools need only a program, or a --function, and some of these ten.\n"
                "    --function FILE:NAME   --size N           --max-overflow N   --http PORT\n"
                "    --call-timeout 10s     --framing eof      --preload          --max-uses N\n"
                "    --sandbox              --env NAME=VALUE\n\n"};
}

}  // namespace procpool::cli
