#include <csignal>

#include "cli/map/mapping.hpp"
#include "cli/output.hpp"
#include "cli/settings_flags.hpp"
#include "cli/target.hpp"

namespace procpool::cli {
namespace {

Mapping::Ending run_mapping(const Arguments& arguments) {
    const Plan plan(arguments);
    // The supervisor is forked before the journal is opened. Otherwise it would inherit the
    // journal's lock, and hold it after map has died.
    std::optional<PrivateSupervisor> supervisor;
    PoolLog log;
    Mapping::Ending ending = Mapping(plan, find_route(arguments, supervisor, log), log).run();
    if (supervisor && ending.at_once) supervisor->kill_workers();
    log.finish();
    return ending;
}

int map(const Arguments& arguments) {
    // With these signals ignored, a write fails instead, and finished lines can still be recorded.
    const auto on_broken_pipe = std::signal(SIGPIPE, SIG_IGN);
    std::signal(SIGXFSZ, SIG_IGN);
    const Mapping::Ending ending = run_mapping(arguments);
    for (const std::string& message : ending.last_words) complain(message);
    if (!ending.reader_left || ending.status != EX_IOERR) return ending.status;
    std::signal(SIGPIPE, on_broken_pipe);
    std::raise(SIGPIPE);
    fail_to_print(EPIPE);
}

}  // namespace

Command map_command() {
    std::vector<Option> options{
        socket_option,
        pool_option,
        priority_option,
        param_option,
        {"jobs", "N", "Requests to run at once", 'j'},
        {"null", "", "Requests end in NUL, not in newline", '0'},
        {"raw", "", "Keep a BOM, and CRs at line ends"},
        {"json", "", "Print a JSON object for each line"},
        {"unordered", "", "Print replies as they come"},
        {"files", "", "Each line names a file, whose bytes are the request"},
        {"output", "PATTERN", "Write each reply to a file, as in out/%{stem}.txt"},
        {"journal", "FILE", "Keep outcomes here, and send only what has no reply yet"},
        {"skip-failed", "", "Do not send again what failed in the journal"},
        {"retries", "N", "Send a request that failed up to this many more times"},
        {"halt", "N[%]", "Stop sending after this many failures"}};
    add_settings(options, [](const config::Setting& setting) { return setting.scope.in_map; });
    for (Option& option : options) {
        if (option.name == "priority") option.fallback = "low";
        if (option.name == "size") option.fallback = "one per core";
        if (option.name == "max-overflow") option.fallback = "0";
        if (option.name == "log-level") option.fallback = "warn";
    }
    return {.name = "map",
            .summary = "Send each line of stdin, and print the replies in order",
            .options = std::move(options),
            .tail = "[PROGRAM [ARGUMENT...]]",
            .run = map};
}

}  // namespace procpool::cli
