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

constexpr std::size_t largest_message = 1024 * mebibyte;
constexpr std::size_t no_limit = std::size_t{1} << 50U;

// clang-format off
constexpr auto all_settings = std::to_array<Setting>({
    {"shell", "COMMAND", "", Scope::pool, "The worker, run through sh -c",
     [](D d, A a) { d.pool.command = {"/bin/sh", "-c", a.raw()}; return Outcome(); }},
    {"function", "FILE:NAME", "", Scope::stdio_pool, "The worker, a function in Python, Node, Ruby or R",
     [](D d, A a) { return a.function(d.pool.function); }},
    {"interpreter", "PATH", "", Scope::stdio_pool, "The program that runs the function",
     [](D d, A a) { return a.path(d.pool.interpreter); }},
    {"data", "json|text|bytes", "json", Scope::stdio_pool, "What the function takes and returns",
     [](D d, A a) { return a.choice(d.pool.data); }},
    {"vectorized", "", "", Scope::stdio_pool, "The function takes a batch, as a list",
     [](D d, A a) { return a.boolean(d.pool.vectorized); }},
    {"preset", "NAME", "", Scope::pool, "Start from built-in settings",
     [](D, A) { return Outcome(); }},  // Read ahead of the others, since they override it.
    {"size", "N", "5", Scope::pool, "Workers that are always running",
     [](D d, A a) { return a.count(d.pool.rules.size, most_workers); }},
    {"max-overflow", "N", "10", Scope::pool, "Extra workers under load",
     [](D d, A a) { return a.count(d.pool.rules.max_overflow, most_workers); }},
    {"overflow-linger", "DURATION", "0", Scope::pool, "Keep idle overflow workers this long",
     [](D d, A a) { return a.duration(d.pool.rules.overflow_linger); }},
    {"spares", "N", "0", Scope::pool, "Idle workers to keep ahead of demand",
     [](D d, A a) { return a.count(d.pool.rules.spares, most_workers); }},
    {"strategy", "fifo|lifo", "fifo", Scope::pool, "Which idle worker goes first",
     [](D d, A a) { return a.choice(d.pool.rules.strategy); }},
    {"max-waiting", "N", "10000", Scope::pool, "Length of the queue",
     [](D d, A a) { return a.count(d.pool.rules.max_waiting, 1'000'000); }},

    {"wait-timeout", "DURATION", "5s", Scope::pool, "Longest wait in the queue",
     [](D d, A a) { return a.duration(d.pool.rules.wait_timeout); }},
    {"call-timeout", "DURATION", "60s", Scope::pool, "Longest call, or gateway silence",
     [](D d, A a) { return a.timeout(d.pool.call_timeout); }},
    {"lease-timeout", "DURATION", "forever", Scope::pool, "Longest lease or gateway connection",
     [](D d, A a) { return a.timeout(d.pool.rules.lease_timeout); }},
    {"drain-timeout", "DURATION", "1s", Scope::pool, "Time to finish once the client has left",
     [](D d, A a) { return a.duration(d.pool.drain_timeout); }},
    {"start-timeout", "DURATION", "30s", Scope::pool, "Time to become ready",
     [](D d, A a) { return a.timeout(d.pool.rules.start_timeout); }},
    {"exit-timeout", "DURATION", "1s", Scope::stdio_pool, "Time from closing stdin to SIGTERM",
     [](D d, A a) { return a.duration(d.pool.exit_timeout); }},
    {"stop-timeout", "DURATION", "2s", Scope::pool, "Time from the stop signal to SIGKILL",
     [](D d, A a) { return a.duration(d.pool.stop_timeout); }},
    {"stop-signal", "NAME", "TERM", Scope::pool, "The signal that asks a worker to stop",
     [](D d, A a) { return a.signal(d.pool.stop_signal); }},
    {"slow-call", "DURATION", "", Scope::pool, "Log a call or connection that runs this long",
     [](D d, A a) { return a.timeout(d.pool.slow_call); }},

    {"framing", "line|nul|length|eof|tagged", "line", Scope::stdio_pool, "What ends a request and a reply",
     [](D d, A a) { return a.choice(d.pool.framing.kind); }},
    {"suffix", "TEXT", "", Scope::stdio_pool, "Written after each request",
     [](D d, A a) { return a.text(d.pool.framing.suffix); }},
    {"until", "TEXT", "", Scope::stdio_pool, "The marker that ends a reply",
     [](D d, A a) { return a.marker(d.pool.framing.until); }},
    {"until-line", "REGEX", "", Scope::stdio_pool, "The last line of a reply",
     [](D d, A a) { return a.last_line(d.pool.framing); }},
    {"fail-reply", "REGEX", "", Scope::stdio_pool, "A reply with such a line is a failure",
     [](D d, A a) { return a.regex(d.pool.framing.fail_reply); }},
    {"stderr", "log|merge|fail", "log", Scope::stdio_pool, "What becomes of a worker's stderr",
     [](D d, A a) { return a.choice(d.pool.stderr_use); }},
    {"pty", "", "", Scope::stdio_pool, "Make stdout a terminal, against buffering",
     [](D d, A a) { return a.boolean(d.pool.pty); }},
    {"batch", "N", "1", Scope::stdio_pool, "The most waiting calls that a worker takes at once",
     [](D d, A a) { return a.count(d.pool.rules.traits.batch, 4096, 1); }},
    {"max-request", "SIZE", "16M", Scope::stdio_pool, "Largest request",
     [](D d, A a) { return a.size(d.pool.framing.max_request, 1, largest_message); }},
    {"max-reply", "SIZE", "16M", Scope::stdio_pool, "Largest reply",
     [](D d, A a) { return a.size(d.pool.framing.max_reply, 1, largest_message); }},
    {"reply-type", "TYPE", "", Scope::stdio_pool, "The Content-Type of replies over HTTP",
     [](D d, A a) { return set_reply_type(d.pool.reply_type, a.raw()); }},

    {"ready-output", "REGEX", "", Scope::pool, "Ready at the first line that matches",
     [](D d, A a) { return a.regex(d.pool.ready_output); }},
    {"probe", "REQUEST", "", Scope::pool, "Ready once it answers this",
     [](D d, A a) { return a.request(d.pool.probe); }},
    {"probe-http", "TARGET", "", Scope::server_pool, "Ready once a GET of this succeeds",
     [](D d, A a) { return a.path(d.pool.probe_http); }},
    {"probe-reply", "REGEX", "", Scope::pool, "What the probe's answer must match",
     [](D d, A a) { return a.regex(d.pool.probe_reply); }},
    {"probe-every", "DURATION", "", Scope::pool, "Probe a worker that has been idle this long",
     [](D d, A a) { return a.timeout(d.pool.rules.traits.probe_every); }},
    {"reset", "REQUEST", "", Scope::stdio_pool, "Sent after each use, to clear state",
     [](D d, A a) { return a.request(d.pool.reset); }},

    {"worker-socket", "fastcgi|systemd|path|port", "", Scope::pool, "The worker is a server",
     [](D d, A a) { return a.choice(d.pool.worker_socket.emplace()); }},
    {"gateway", "ADDRESS", "", Scope::pool, "Relay connections to PATH or [HOST:]PORT",
     [](D d, A a) { return a.address(d.pool.gateway, Address::parse); }},
    {"gateway-http", "", "", Scope::pool, "The gateway's clients speak HTTP",
     [](D d, A a) { return a.boolean(d.pool.gateway_http); }},
    {"concurrency", "N", "1", Scope::server_pool, "Connections that a server takes at once",
     [](D d, A a) { return a.count(d.pool.rules.traits.concurrency, 65536, 1); }},
    {"listen", "ADDRESS", "", Scope::server_pool, "All servers accept on PATH or [HOST:]PORT",
     [](D d, A a) { return a.address(d.pool.listen, Address::parse); }},

    {"max-uses", "N", "", Scope::pool, "Recycle a worker after this many uses",
     [](D d, A a) { return a.count(d.pool.rules.traits.max_uses, 1'000'000'000'000); }},
    {"max-age", "DURATION", "", Scope::pool, "Recycle a worker at this age",
     [](D d, A a) { return a.timeout(d.pool.rules.traits.max_age); }},
    {"max-memory", "SIZE", "", Scope::pool, "Recycle a worker whose group is larger",
     [](D d, A a) { return a.size(d.pool.max_memory, 0, no_limit); }},

    {"env", "NAME=VALUE", "", Scope::pool, "Set a variable for the workers",
     [](D d, A a) { return a.variable(d.pool.env); }},
    {"clear-env", "", "", Scope::pool, "Pass on no variable but PATH",
     [](D d, A a) { return a.boolean(d.pool.clear_env); }},
    {"cwd", "DIRECTORY", "", Scope::pool, "The workers' working directory",
     [](D d, A a) { return a.path(d.pool.cwd); }},
    {"user", "USER[:GROUP]", "", Scope::pool, "Run the workers as this user",
     [](D d, A a) { return a.user(d.pool.user); }},
    {"rlimit", "NAME=N", "", Scope::pool, "Set a resource limit for the workers",
     [](D d, A a) { return a.rlimit(d.pool.rlimits); }},
    {"preload", "", "", Scope::pool, "Load the program once, and fork each worker",
     [](D d, A a) { return a.boolean(d.pool.preload); }},
    {"preload-anyway", "", "", Scope::pool, "The same, though forks share sockets or files",
     [](D d, A a) { return a.boolean(d.pool.preload_anyway); }},

    {"socket", "PATH", "", Scope::supervisor, "The socket to listen on",
     [](D d, A a) { return a.path(d.supervisor.socket); }},
    {"socket-mode", "MODE", "0600", Scope::supervisor, "Mode of the socket and Unix gateways",
     [](D d, A a) { return a.mode(d.supervisor.socket_mode); }},
    {"socket-group", "GROUP", "", Scope::supervisor, "Group of the socket and Unix gateways",
     [](D d, A a) { return a.group(d.supervisor.socket_group); }},
    {"log-file", "PATH", "", Scope::supervisor, "Log here, not to stderr",
     [](D d, A a) { return a.path(d.supervisor.log_file); }},
    {"log-level", "debug|info|warn|error", "info", Scope::supervisor, "The least that is logged",
     [](D d, A a) { return a.choice(d.supervisor.log_level); }},
    {"log-format", "text|json", "text", Scope::supervisor, "The form of log lines",
     [](D d, A a) { return a.choice(d.supervisor.log_format); }},
    {"max-buffered", "SIZE", "256M", Scope::supervisor, "Requests and replies held in memory",
     [](D d, A a) { return a.size(d.supervisor.max_buffered, 256 * kibibyte, no_limit); }},
    {"shutdown-timeout", "DURATION", "10s", Scope::supervisor, "How long a stop waits for work",
     [](D d, A a) { return a.duration(d.supervisor.shutdown_timeout); }},
    {"metrics-listen", "[HOST:]PORT", "", Scope::supervisor, "Serve Prometheus metrics",
     [](D d, A a) { return a.address(d.supervisor.metrics_listen, Address::from_port); }},
    {"http", "ADDRESS", "", Scope::supervisor, "Take calls over HTTP on PATH or [HOST:]PORT",
     [](D d, A a) { return a.address(d.supervisor.http.address, Address::parse); }},
    {"http-token-file", "PATH", "", Scope::supervisor, "HTTP clients must send a token from this file",
     [](D d, A a) { return a.path(d.supervisor.http.token_file); }},
    {"http-open", "", "", Scope::supervisor, "Let other machines call with no token",
     [](D d, A a) { return a.boolean(d.supervisor.http.open); }},
    {"http-origin", "ORIGIN", "", Scope::supervisor, "Let the web pages of this origin call",
     [](D d, A a) { return add_origin(d.supervisor.http.origins, a.raw()); }},
    {"http-timeout", "DURATION", "75s", Scope::supervisor, "Longest silence of an HTTP client",
     [](D d, A a) { return a.timeout(d.supervisor.http.timeout); }},
});
// clang-format on

}  // namespace

std::span<const Setting> settings_table() { return all_settings; }

const Setting* find_setting(std::string_view name) {
    const auto* found = std::ranges::find(all_settings, name, &Setting::name);
    return found == all_settings.end() ? nullptr : found;
}

}  // namespace procpool::config
