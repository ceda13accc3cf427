#include <fmt/format.h>
#include <uv.h>

#include <algorithm>

#include "cli/dispatcher.hpp"
#include "cli/input_lines.hpp"
#include "cli/json.hpp"
#include "cli/output.hpp"
#include "cli/private_supervisor.hpp"
#include "cli/progress_bar.hpp"
#include "cli/settings_flags.hpp"
#include "cli/target.hpp"
#include "config/resolve.hpp"

namespace procpool::cli {
namespace {

// Carries lines from stdin through a dispatcher to stdout, in order and in bounded memory.
class Mapping {
public:
    // How far the input may run ahead of the first line that is not yet printed.
    static constexpr std::size_t window_lines = 16384;
    static constexpr std::size_t window_bytes = 64 * mebibyte;

    Mapping(Dispatcher dispatcher, const Arguments& arguments)
        : dispatcher_(std::move(dispatcher)),
          input_(arguments.has("null") ? '\0' : '\n', arguments.has("raw")),
          json_(arguments.has("json")) {}

    int run() {
        while (true) {
            const bool wants_input = take_lines();
            if (print_finished()) continue;
            if (const auto& defeat = dispatcher_.defeat()) throw Error(*defeat);
            if (window_.empty() && input_.exhausted()) break;
            bar_.show(progress_);
            if (dispatcher_.turn(wants_input ? STDIN_FILENO : -1, bar_.enabled())) input_.read();
        }
        return progress_.failed == 0 ? EX_OK : EX_SOFTWARE;
    }

private:
    // True if there is room for more than has been read.
    bool take_lines() {
        while (!dispatcher_.defeat() && window_.size() < window_lines &&
               input_.offset() - progress_.input_bytes < window_bytes) {
            auto line = input_.next();
            if (!line) return !input_.exhausted();
            Job& job =
                window_.emplace_back(Job{input_.line_number(), input_.offset(), std::move(*line)});
            job.done = job.request.empty();
            if (!job.done) dispatcher_.submit(job);
        }
        return false;
    }

    bool print_finished() {
        std::string text;
        for (; !window_.empty() && window_.front().done; window_.pop_front()) {
            Job& job = window_.front();
            if (!job.error.empty()) {
                ++progress_.failed;
                bar_.hide();
                complain(fmt::format("line {}: {}", job.line, job.error));
            }
            ++progress_.lines;
            progress_.input_bytes = job.input_offset;
            dispatcher_.release(job);
            text += as_line(json_ ? describe(job) : std::move(job.reply));
        }
        if (text.empty()) return false;
        if (shares_terminal_) bar_.hide();
        print(text);
        return true;
    }

    static std::string describe(const Job& job) {
        return to_json(
            {{"line", static_cast<std::int64_t>(job.line)},
             {"request", job.request},
             {job.error.empty() ? "reply" : "error", job.error.empty() ? job.reply : job.error}});
    }

    std::deque<Job> window_;
    Dispatcher dispatcher_;
    InputLines input_;
    bool json_;
    bool shares_terminal_ = ::isatty(STDOUT_FILENO) != 0;
    ProgressBar bar_;
    ProgressBar::Progress progress_;
};

bool suits_private_pool(const config::Setting& setting) {
    if (setting.scope == config::Scope::supervisor) return setting.name == "log-level";
    return setting.scope != config::Scope::server_pool && setting.name != "gateway-http" &&
           setting.name != "worker-socket" && setting.name != "gateway" &&
           setting.name != "lease-timeout" && setting.name != "wait-timeout";
}

int map_privately(const Arguments& arguments, std::optional<std::size_t> jobs) {
    if (arguments.has("socket") || arguments.has("pool")) {
        throw Failure(EX_USAGE, "--socket and --pool name a running pool, so they take no program");
    }
    if (jobs && arguments.has("size")) throw Failure(EX_USAGE, "give -j or --size, not both");
    config::Flags flags;
    flags.add(*config::find_setting("size"),
              std::to_string(jobs.value_or(uv_available_parallelism())));
    flags.add(*config::find_setting("max-overflow"), "0");
    flags.add(*config::find_setting("log-level"), "warn");
    flags.add(*config::find_setting("shutdown-timeout"), "0");  // Nobody is left to take a reply.
    read_settings(arguments, flags);
    const auto settings = require(config::resolve(flags.source(), ""), EX_CONFIG);
    if (settings.pools[0].worker_socket) {
        throw Failure(EX_CONFIG, "map needs stdio workers, but those of this preset are servers");
    }
    print_warnings(settings);
    PrivateSupervisor supervisor(settings);
    return Mapping({supervisor.take_connection(), settings.pools[0].name}, arguments).run();
}

Dispatcher reach_running_pool(const Arguments& arguments, std::optional<std::size_t> jobs) {
    for (const Arguments::Flag& flag : arguments.flags) {
        if (flag.name == "socket" || config::find_setting(flag.name) == nullptr) continue;
        throw Failure(EX_USAGE, fmt::format("--{} is for a private pool; give its program after --",
                                            flag.name));
    }
    const std::string socket = socket_of(arguments);
    Client client(socket);
    const Target target = find_target(client, arguments.value("pool"));
    target.require_stdio();
    const auto size =
        static_cast<std::size_t>(std::max<std::int64_t>(1, target.status["size"].integer));
    return {socket, target.pool, jobs.value_or(size)};
}

int map(const Arguments& arguments) {
    std::optional<std::size_t> jobs;
    if (const auto text = arguments.value("jobs")) {
        const auto count = parse_count(*text, 1, config::most_workers);
        if (!count) throw Failure(EX_USAGE, count.problem().within("--jobs").message);
        jobs = *count;
    }
    if (!arguments.tail.empty() || arguments.has("shell") || arguments.has("function") ||
        arguments.has("preset")) {
        return map_privately(arguments, jobs);
    }
    return Mapping(reach_running_pool(arguments, jobs), arguments).run();
}

}  // namespace

Command map_command() {
    std::vector<Option> options{socket_option,
                                pool_option,
                                {"jobs", "N", "Requests to run at once", 'j'},
                                {"null", "", "Requests end in NUL, not in newline", '0'},
                                {"raw", "", "Keep a BOM, and CRs at line ends"},
                                {"json", "", "Print a JSON object for each line"}};
    add_settings(options, suits_private_pool);
    for (Option& option : options) {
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
