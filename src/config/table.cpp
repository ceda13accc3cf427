#include "config/table.hpp"

#include <algorithm>
#include <array>

#include "base/units.hpp"
#include "config/argument.hpp"
#include "config/http.hpp"

namespace procpool::config {
namespace {

using D = Draft&;
using A = const Argument&;
using S = const SupervisorSettings&;

constexpr std::size_t largest_message = 1024 * mebibyte;
constexpr std::size_t no_limit = std::size_t{1} << 50U;

// As the headings of procpool-settings(7).
namespace group {
constexpr std::string_view worker = "The worker";
constexpr std::string_view environment = "The worker's environment";
constexpr std::string_view confinement = "Confinement";
constexpr std::string_view sizes = "Size and queue";
constexpr std::string_view times = "Time limits";
constexpr std::string_view messages = "Requests and replies";
constexpr std::string_view readiness = "Readiness";
constexpr std::string_view servers = "Servers";
constexpr std::string_view recycling = "Recycling";
constexpr std::string_view supervisor = "The supervisor";
constexpr std::string_view http = "HTTP";
}  // namespace group

namespace scope {
using enum Kind;
constexpr Scope supervisor{{}};
constexpr Scope any{{function, tagged, loop, one_shot, server, listening}};
constexpr Scope lent{{function, tagged, loop, one_shot, server}};
constexpr Scope probed{{function, tagged, loop, server}};
constexpr Scope shared{{function, tagged, server}};
constexpr Scope relayed{{loop, one_shot, server}};
constexpr Scope stdio{stdio_kinds};
constexpr Scope reused{{function, tagged, loop}};
constexpr Scope untagged{{loop, one_shot}};
constexpr Scope functions{{function}};
constexpr Scope loops{{loop}};
constexpr Scope one_shots{{one_shot}};
constexpr Scope servers{server_kinds};
constexpr Scope lent_servers{{server}};
}  // namespace scope

// clang-format off
constexpr auto all_settings = std::to_array<Setting>({
    {group::worker, "shell", "COMMAND", "", scope::any, "The worker, run through sh -c",
     [](D d, A a) { d.pool.command = {"/bin/sh", "-c", a.raw()}; return Outcome(); }},
    {group::worker, "function", "FILE:NAME", "", scope::stdio, "The worker, a function in Python, Node, Ruby or R",
     [](D d, A a) { return a.function(d.pool.function); }},
    {group::worker, "interpreter", "PATH", "", scope::functions, "The program that runs the function",
     [](D d, A a) { return a.path(d.pool.interpreter); }},
    {group::worker, "data", "json|text|bytes", "json", scope::functions, "What the function takes and returns",
     [](D d, A a) { return a.choice(d.pool.data); }},
    {group::worker, "vectorized", "", "", scope::functions, "The function takes a batch, as a list",
     [](D d, A a) { return a.boolean(d.pool.vectorized); }},
    {group::worker, "preset", "NAME", "", scope::any, "Start from built-in settings",
     [](D d, A a) { return a.path(d.pool.preset); }},  // Its settings are read ahead of the others.
    {group::worker, "preload", "", "", scope::any, "Load the program once, and fork each worker",
     [](D d, A a) { return a.boolean(d.pool.preload); }},
    {group::worker, "preload-anyway", "", "", scope::any, "The same, though forks share sockets or files",
     [](D d, A a) { return a.boolean(d.pool.preload_anyway); }},

    {group::environment, "env", "NAME=VALUE", "", scope::any.and_try(), "Set a variable for the workers",
     [](D d, A a) { return a.variable(d.pool.env); }},
    {group::environment, "clear-env", "", "", scope::any, "Pass on no variable but PATH",
     [](D d, A a) { return a.boolean(d.pool.clear_env); }},
    {group::environment, "cwd", "DIRECTORY", "", scope::any.and_try(), "The workers' directory; %{dir} is each one's own",
     [](D d, A a) { return a.path(d.pool.cwd); }},
    {group::environment, "user", "USER[:GROUP]", "", scope::any, "Run the workers as this user",
     [](D d, A a) { return a.user(d.pool.user); }},
    {group::environment, "rlimit", "NAME=N", "", scope::any, "Set a resource limit for the workers",
     [](D d, A a) { return a.rlimit(d.pool.rlimits); }},

    {group::confinement, "sandbox", "", "", scope::any, "Keep workers from files, networks and each other",
     [](D d, A a) { return a.boolean(d.pool.sandbox); }},
    {group::confinement, "allow-read", "PATH", "", scope::any, "Let confined workers read and run this",
     [](D d, A a) { return a.paths(d.pool.allowed.readable); }},
    {group::confinement, "allow-write", "PATH", "", scope::any, "Let confined workers write this too",
     [](D d, A a) { return a.paths(d.pool.allowed.writable); }},
    {group::confinement, "allow-net", "", "", scope::any, "Let confined workers use the network",
     [](D d, A a) { return a.boolean(d.pool.allowed.network); }},
    {group::confinement, "memory-limit", "SIZE", "", scope::any, "End a worker at once if its group is larger",
     [](D d, A a) { return a.size(d.pool.limits.memory, 0, no_limit); }},
    {group::confinement, "process-limit", "N", "", scope::any, "End a worker at once if it has more processes",
     [](D d, A a) { return a.count(d.pool.limits.processes, 1'000'000); }},

    {group::sizes, "size", "N", "5", scope::any, "Workers that are always running",
     [](D d, A a) { return a.count(d.pool.rules.size, most_workers); }},
    {group::sizes, "max-overflow", "N", "10", scope::lent.or_off(), "Extra workers under load",
     [](D d, A a) { return a.count(d.pool.rules.max_overflow, most_workers); }},
    {group::sizes, "overflow-linger", "DURATION", "0", scope::lent.or_off(), "Keep idle overflow workers this long",
     [](D d, A a) { return a.duration(d.pool.rules.overflow_linger); }},
    {group::sizes, "spares", "N", "0", scope::lent.or_off(), "Idle workers to keep ahead of demand",
     [](D d, A a) { return a.count(d.pool.rules.spares, most_workers); }},
    {group::sizes, "strategy", "fifo|lifo", "fifo", scope::lent.or_off(), "Which idle worker goes first",
     [](D d, A a) { return a.choice(d.pool.rules.strategy); }},
    {group::sizes, "max-waiting", "N", "10000", scope::lent.or_off(), "Length of the queue",
     [](D d, A a) { return a.count(d.pool.rules.max_waiting, 1'000'000); }},

    {group::times, "wait-timeout", "DURATION", "5s", scope::lent.or_off().not_map(), "Longest wait in the queue",
     [](D d, A a) { return a.duration(d.pool.rules.wait_timeout); }},
    {group::times, "call-timeout", "DURATION", "60s", scope::lent.or_off().and_try(), "Longest call, or gateway silence",
     [](D d, A a) { return a.timeout(d.pool.call_timeout); }},
    {group::times, "lease-timeout", "DURATION", "forever", scope::lent.or_off().not_map(), "Longest lease or gateway connection",
     [](D d, A a) { return a.timeout(d.pool.rules.lease_timeout); }},
    {group::times, "lease-idle", "DURATION", "", scope::stdio.not_map(), "Offer kept leases, which end when unused this long",
     [](D d, A a) { return a.timeout(d.pool.lease_idle.emplace()); }},
    {group::times, "drain-timeout", "DURATION", "1s", scope::lent.or_off(), "Time to finish once the client has left",
     [](D d, A a) { return a.duration(d.pool.drain_timeout); }},
    {group::times, "start-timeout", "DURATION", "30s", scope::any.and_try(), "Time to become ready",
     [](D d, A a) { return a.timeout(d.pool.rules.start_timeout); }},
    {group::times, "exit-timeout", "DURATION", "1s", scope::stdio, "Time from closing stdin to SIGTERM",
     [](D d, A a) { return a.duration(d.pool.exit_timeout); }},
    {group::times, "stop-timeout", "DURATION", "2s", scope::any, "Time from the stop signal to SIGKILL",
     [](D d, A a) { return a.duration(d.pool.stop_timeout); }},
    {group::times, "stop-signal", "NAME", "TERM", scope::any, "The signal that asks a worker to stop",
     [](D d, A a) { return a.signal(d.pool.stop_signal); }},
    {group::times, "keep-results", "DURATION", "", scope::stdio.not_map(), "Keep calls that have a key or were submitted",
     [](D d, A a) { return a.duration(d.pool.keep_results); }},
    {group::times, "slow-call", "DURATION", "", scope::lent.or_off(), "Log a call or connection that runs this long",
     [](D d, A a) { return a.timeout(d.pool.slow_call); }},

    {group::messages, "framing", "line|nul|length|eof|tagged", "line", scope::stdio, "What ends a request and a reply",
     [](D d, A a) { return a.choice(d.pool.framing.kind); }},
    {group::messages, "suffix", "TEXT", "", scope::untagged.or_off().and_try(), "Written after each request",
     [](D d, A a) { return a.text(d.pool.framing.suffix); }},
    {group::messages, "until", "TEXT", "", scope::loops.or_off().and_try(), "The marker that ends a reply",
     [](D d, A a) { return a.marker(d.pool.framing.until); }},
    {group::messages, "until-line", "REGEX", "", scope::loops.or_off().and_try(), "The last line of a reply",
     [](D d, A a) { return a.last_line(d.pool.framing); }},
    {group::messages, "fail-reply", "REGEX", "", scope::untagged.or_off(), "A reply with such a line is a failure",
     [](D d, A a) { return a.regex(d.pool.framing.fail_reply); }},
    {group::messages, "ok-status", "LIST", "0", scope::one_shots.or_off().and_try(), "Exit statuses of a one-shot worker that mean a reply",
     [](D d, A a) { return a.statuses(d.pool.ok_statuses); }},
    {group::messages, "stderr", "log|merge|fail", "log", scope::untagged.or_off().and_try(), "What becomes of a worker's stderr",
     [](D d, A a) { return a.choice(d.pool.stderr_use); }},
    {group::messages, "pty", "", "", scope::untagged.or_off(), "Make stdout a terminal, against buffering",
     [](D d, A a) { return a.boolean(d.pool.pty); }},
    {group::messages, "trust-replies", "", "", scope::loops.or_off(), "The loop writes one reply to each request, and nothing else",
     [](D d, A a) { return a.boolean(d.pool.trust_replies); }},
    {group::messages, "batch", "N", "1", scope::reused.or_off(), "The most waiting calls that a worker takes at once",
     [](D d, A a) { return a.count(d.pool.rules.traits.batch, 4096, 1); }},
    {group::messages, "max-request", "SIZE", "16M", scope::stdio.and_try(), "Largest request",
     [](D d, A a) { return a.size(d.pool.framing.max_request, 1, largest_message); }},
    {group::messages, "max-reply", "SIZE", "16M", scope::stdio.and_try(), "Largest reply",
     [](D d, A a) { return a.size(d.pool.framing.max_reply, 1, largest_message); }},
    {group::messages, "reply-type", "TYPE", "", scope::stdio.not_map(), "The Content-Type of replies over HTTP",
     [](D d, A a) { return set_reply_type(d.pool.reply_type, a.raw()); }},
    {group::messages, "reset", "REQUEST", "", scope::reused.or_off(), "Sent after each use, to clear state",
     [](D d, A a) { return a.request(d.pool.reset); }},

    {group::readiness, "ready-output", "REGEX", "", scope::any, "Ready at the first line that matches",
     [](D d, A a) { return a.regex(d.pool.ready_output); }},
    {group::readiness, "probe", "REQUEST", "", scope::probed.or_off(), "Ready once it answers this",
     [](D d, A a) { return a.request(d.pool.probe); }},
    {group::readiness, "probe-reply", "REGEX", "", scope::any, "What the probe's answer must match",
     [](D d, A a) { return a.regex(d.pool.probe_reply); }},
    {group::readiness, "probe-every", "DURATION", "", scope::any, "Probe a worker that has been idle this long",
     [](D d, A a) { return a.timeout(d.pool.rules.traits.probe_every); }},

    {group::servers, "worker-socket", "fastcgi|systemd|path|port", "", scope::servers, "The worker is a server",
     [](D d, A a) { return a.choice(d.pool.worker_socket.emplace()); }},
    {group::servers, "gateway", "ADDRESS", "", scope::relayed.or_off().not_map(), "Relay connections to PATH or [HOST:]PORT",
     [](D d, A a) { return a.address(d.pool.gateway, Address::parse); }},
    {group::servers, "gateway-http", "", "", scope::relayed.or_off().not_map(), "Lend a worker for each HTTP request, not for a connection",
     [](D d, A a) { return a.boolean(d.pool.gateway_http); }},
    {group::servers, "probe-http", "TARGET", "", scope::lent_servers.or_off(), "Ready once a GET of this succeeds",
     [](D d, A a) { return a.path(d.pool.probe_http); }},
    {group::servers, "concurrency", "N", "1", scope::shared.or_off(), "Connections or calls that a worker takes at once",
     [](D d, A a) { return a.count(d.pool.rules.traits.concurrency, 65536, 1); }},
    {group::servers, "listen", "ADDRESS", "", scope::servers, "All servers accept on PATH or [HOST:]PORT",
     [](D d, A a) { return a.address(d.pool.listen, Address::parse); }},

    {group::recycling, "max-uses", "N", "", scope::lent.or_off(), "Recycle a worker after this many uses",
     [](D d, A a) { return a.count(d.pool.rules.traits.max_uses, 1'000'000'000'000); }},
    {group::recycling, "max-age", "DURATION", "", scope::any, "Recycle a worker at this age",
     [](D d, A a) { return a.timeout(d.pool.rules.traits.max_age); }},
    {group::recycling, "max-memory", "SIZE", "", scope::any, "Recycle a worker whose group is larger",
     [](D d, A a) { return a.size(d.pool.rules.traits.max_memory, 0, no_limit); }},

    {group::supervisor, "socket", "PATH", "", scope::supervisor, "The socket to listen on",
     [](D d, A a) { return a.path(d.supervisor.socket); },
     [](S s) { return s.socket; }},
    {group::supervisor, "socket-mode", "MODE", "0600", scope::supervisor, "Mode of the socket and Unix gateways",
     [](D d, A a) { return a.mode(d.supervisor.socket_mode); },
     [](S s) { return std::to_string(s.socket_mode); }},
    {group::supervisor, "socket-group", "GROUP", "", scope::supervisor, "Group of the socket and Unix gateways",
     [](D d, A a) { return a.group(d.supervisor.socket_group); },
     [](S s) { return s.socket_group ? std::to_string(*s.socket_group) : ""; }},
    {group::supervisor, "log-file", "PATH", "", scope::supervisor, "Log here, not to stderr or with --detach SOCKET.log",
     [](D d, A a) { return a.path(d.supervisor.log_file); }},
    {group::supervisor, "log-level", "debug|info|warn|error", "info", scope::supervisor.and_map(), "The least that is logged",
     [](D d, A a) { return a.choice(d.supervisor.log_level); }},
    {group::supervisor, "log-format", "text|json", "text", scope::supervisor, "The form of log lines",
     [](D d, A a) { return a.choice(d.supervisor.log_format); }},
    {group::supervisor, "log-calls", "", "", scope::supervisor, "Log the calls that succeed too",
     [](D d, A a) { return a.boolean(d.supervisor.log_calls); }},
    {group::supervisor, "max-buffered", "SIZE", "256M", scope::supervisor, "Requests and replies held in memory",
     [](D d, A a) { return a.size(d.supervisor.max_buffered, 256 * kibibyte, no_limit); }},
    {group::supervisor, "max-kept", "SIZE", "256M", scope::supervisor, "Requests and outcomes of kept calls",
     [](D d, A a) { return a.size(d.supervisor.max_kept, 16 * kibibyte, no_limit); }},
    {group::supervisor, "keep-file", "PATH", "", scope::supervisor, "Where kept calls survive a restart, or :memory:",
     [](D d, A a) { return a.path(d.supervisor.keep_file); },
     [](S s) { return s.keep_file; }},
    {group::supervisor, "shutdown-timeout", "DURATION", "10s", scope::supervisor, "How long a stop waits for work",
     [](D d, A a) { return a.duration(d.supervisor.shutdown_timeout); }},
    {group::supervisor, "metrics-listen", "[HOST:]PORT", "", scope::supervisor, "Serve Prometheus metrics",
     [](D d, A a) { return a.address(d.supervisor.metrics_listen, Address::from_port); },
     [](S s) { return s.metrics_listen.text(); }},

    {group::http, "http", "ADDRESS", "", scope::supervisor, "Take calls over HTTP on PATH or [HOST:]PORT",
     [](D d, A a) { return a.address(d.supervisor.http.address, Address::parse); },
     [](S s) { return s.http.address.text(); }},
    {group::http, "http-token-file", "PATH", "", scope::supervisor, "HTTP clients must send a token from this file",
     [](D d, A a) { return a.path(d.supervisor.http.token_file); }},
    {group::http, "http-open", "", "", scope::supervisor, "Let other machines call with no token",
     [](D d, A a) { return a.boolean(d.supervisor.http.open); }},
    {group::http, "http-origin", "ORIGIN", "", scope::supervisor, "Let the web pages of this origin call",
     [](D d, A a) { return add_origin(d.supervisor.http.origins, a.raw()); }},
    {group::http, "http-timeout", "DURATION", "75s", scope::supervisor, "Longest silence of an HTTP client",
     [](D d, A a) { return a.timeout(d.supervisor.http.timeout); }},
    {group::http, "private-errors", "", "", scope::supervisor, "Tell HTTP callers only a failure's code and id",
     [](D d, A a) { return a.boolean(d.supervisor.http.private_errors); }},
});
// clang-format on

}  // namespace

std::span<const Setting> settings_table() { return all_settings; }

const Setting* find_setting(std::string_view name) {
    const auto* found = std::ranges::find(all_settings, name, &Setting::name);
    return found == all_settings.end() ? nullptr : found;
}

Outcome check_reloadable(const SupervisorSettings& now, const SupervisorSettings& next) {
    for (const Setting& setting : all_settings) {
        if (setting.fixed == nullptr || setting.fixed(now) == setting.fixed(next)) continue;
        return Problem{"a change of " + std::string(setting.name) + " needs a restart"};
    }
    return {};
}

}  // namespace procpool::config
