#include "cli/map/route.hpp"

#include <fmt/format.h>
#include <uv.h>

#include <algorithm>
#include <filesystem>

#include "base/units.hpp"
#include "cli/map/edits.hpp"
#include "cli/settings_flags.hpp"
#include "cli/target.hpp"
#include "config/function.hpp"
#include "config/keeping.hpp"
#include "config/resolve.hpp"

namespace procpool::cli {
namespace {

constexpr std::size_t largest_shared_request = 1024 * mebibyte;  // No --max-request is higher.
// Enough that a worker with quick calls never waits for this process.
constexpr std::size_t least_private_depth = 1000;

config::Settings private_settings(const Arguments& arguments, std::optional<std::size_t> jobs) {
    if (arguments.has("socket") || arguments.has("pool")) {
        throw Fatal(EX_USAGE, "--socket and --pool name a running pool, so they take no program");
    }
    if (jobs && arguments.has("size")) throw Fatal(EX_USAGE, "give -j or --size, not both");
    config::Flags flags;
    flags.add(*config::find_setting("size"),
              std::to_string(jobs.value_or(uv_available_parallelism())));
    flags.add(*config::find_setting("max-overflow"), "0");
    flags.add(*config::find_setting("log-level"), "warn");
    flags.add(*config::find_setting("shutdown-timeout"), "0");  // Nobody is left to take a reply.
    read_settings(arguments, flags);
    auto settings = require(config::resolve(flags.source(), ""), EX_CONFIG);
    if (settings.pools[0].worker_socket) {
        throw Fatal(EX_CONFIG, "map needs stdio workers, but those of this preset are servers");
    }
    // These limits protect a supervisor from its callers, and here the caller is its owner.
    protocol::Framing& framing = settings.pools[0].framing;
    const std::size_t largest = settings.supervisor.max_buffered;
    if (!arguments.has("max-request")) framing.max_request = largest;
    if (!arguments.has("max-reply") && arguments.has("files")) framing.max_reply = largest;
    print_warnings(settings);
    if (const auto journal = arguments.value("journal")) warn_of_edits(settings.pools[0], *journal);
    return settings;
}

Route start_private_pool(config::Settings settings, std::optional<PrivateSupervisor>& supervisor,
                         PoolLog& log) {
    const config::PoolSettings& pool = settings.pools[0];
    const pool::Traits& traits = pool.rules.traits;
    const std::size_t places = pool.rules.capacity() * traits.batch * traits.concurrency;
    const std::size_t largest_request = settings.supervisor.max_buffered;
    // All workers may reply at once, and none of that may be dropped for want of room.
    settings.supervisor.max_buffered += 2 * places * pool.framing.max_reply + largest_request;
    // Whoever asks for more than warnings gets the whole log, straight from the supervisor.
    const bool whole_log = settings.supervisor.log_level < config::LogLevel::warn;
    supervisor.emplace(settings, whole_log ? Fd() : log.open());
    return {.pool = pool.name,
            .identity = config::identity_of(pool),
            .textual = pool.textual(),
            .largest_request = largest_request,
            .workers = pool.rules.capacity(),
            .batch = traits.batch,
            .concurrency = traits.concurrency,
            .connection = supervisor->take_connection(),
            // Each worker has one batch running and one waiting. The supervisor reads no more
            // commands than that, so one place is left free for WITHDRAW.
            .depth = std::max(least_private_depth, 2 * places - 1)};
}

Route reach_shared_pool(const Arguments& arguments, std::optional<std::size_t> jobs) {
    for (const Arguments::Flag& flag : arguments.flags) {
        if (flag.name == "socket" || config::find_setting(flag.name) == nullptr) continue;
        throw Fatal(EX_USAGE, fmt::format("--{} is for a private pool; give its program after --",
                                          flag.name));
    }
    const std::string socket = socket_of(arguments);
    Client client(socket);
    const Target target = find_target(client, arguments.value("pool"));
    target.require_stdio();
    const auto count = [&](std::string_view field) {
        return static_cast<std::size_t>(std::max<std::int64_t>(1, target.status[field].integer));
    };
    const std::size_t workers = jobs.value_or(count("size"));
    const std::size_t batch = count("batch");
    const std::size_t concurrency = count("concurrency");
    return {.pool = target.pool,
            .identity = fmt::format("pool {} at {}", target.pool,
                                    std::filesystem::absolute(socket).lexically_normal().string()),
            .textual = target.textual(),
            .largest_request = largest_shared_request,
            .workers = workers,
            .batch = batch,
            .concurrency = concurrency,
            .priority = arguments.value(priority_option.name).value_or("low"),
            .socket = socket,
            // A balancer spreads connections, not calls.
            .lanes = workers,
            .depth = batch == 1 ? concurrency : 2 * batch - 1};
}

}  // namespace

Route find_route(const Arguments& arguments, std::optional<PrivateSupervisor>& supervisor,
                 PoolLog& log) {
    std::optional<std::size_t> jobs;
    if (const auto text = arguments.value("jobs")) {
        const auto count = parse_count(*text, 1, config::most_workers);
        if (!count) throw Fatal(EX_USAGE, count.problem().within("--jobs").message);
        jobs = *count;
    }
    const Options options = options_of(arguments);  // It also refuses a wrong --priority.
    const bool names_program = !arguments.tail.empty() || arguments.has("shell") ||
                               arguments.has("function") || arguments.has("preset");
    Route route = names_program
                      ? start_private_pool(private_settings(arguments, jobs), supervisor, log)
                      : reach_shared_pool(arguments, jobs);
    route.params = options.params;
    for (const auto& [name, value] : route.params) {
        if (name == config::secret_parameter) continue;
        route.identity +=
            fmt::format(" with parameter {}={}", shell_quote(name), shell_quote(value));
    }
    return route;
}

}  // namespace procpool::cli
