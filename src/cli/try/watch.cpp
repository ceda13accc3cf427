#include "cli/try/watch.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/try/watched_process.hpp"
#include "worker/speaking/first_read.hpp"

namespace procpool::cli {
namespace {

using Pause = WatchedProcess::Pause;

// At the end of its input, a program that has done nothing for so long will not exit.
constexpr Duration longest_farewell = 5s;

std::string framed(const config::PoolSettings& pool, const std::string& request) {
    return pool.framing.before(request) + request + pool.framing.after(protocol::stand_in_nonce);
}

std::string describe_excess(const config::PoolSettings& pool, Pause pause) {
    return pause == Pause::too_much_output
               ? "printed more than --max-reply " + format_size(pool.framing.max_reply)
               : "was not done within --call-timeout " + format_duration(pool.call_timeout);
}

// Returns how much of the first request it has been given, to see where its banner ends.
Result<std::size_t> watch_start(WatchedProcess& process, const config::PoolSettings& pool,
                                char first_byte, Duration patience, LoopRun& run) {
    const Time started = io::now();
    Pause pause = process.await_start(pool.rules.start_timeout);
    const std::size_t given = pause == Pause::quiet ? 1 : 0;
    if (given > 0) {
        process.write({&first_byte, given});
        pause = process.await_read(started + pool.rules.start_timeout - io::now());
    }
    run.load_time = io::now() - started;
    if (pause == Pause::overdue) {
        return Problem{
            fmt::format("it did not read its stdin within {}. If it needs longer, give "
                        "--start-timeout. If it is a server, it needs --worker-socket; "
                        "see procpool-worker(7){}",
                        format_duration(pool.rules.start_timeout), process.said())};
    }
    if (pause == Pause::exited && (given == 0 || !process.has_read_all())) {
        return Problem{
            fmt::format("it {} before it read its stdin. A worker takes its requests from "
                        "there, which many programs do if the file name is -{}",
                        process.exit().describe(), process.said())};
    }
    const std::size_t printed_early = process.output().size();
    process.await_rest(pool.rules.start_timeout, patience);
    const std::string& output = process.output();
    run.banner = output.substr(
        0, output.size() - (given > 0 ? worker::echo_in(output, first_byte).value_or(0) : 0));
    run.banner_is_late = run.banner.size() > printed_early;
    return given;
}

}  // namespace

Result<LoopRun> watch_loop(const config::PoolSettings& pool,
                           const std::vector<std::string>& requests, Duration patience) {
    LoopRun run;
    WatchedProcess process(pool);
    const auto given = watch_start(process, pool, framed(pool, requests[0])[0], patience, run);
    if (!given) return given.problem();

    bool guessed = false;
    for (const std::string& request : requests) {
        const bool first = run.outputs.empty();
        const Time sent = io::now();
        process.write(framed(pool, request).substr(first ? *given : 0));
        const Pause pause = process.await_rest(pool.call_timeout, patience);
        if (pause == Pause::overdue || pause == Pause::too_much_output) {
            return Problem{fmt::format("given {}, it {}{}", quote(request),
                                       describe_excess(pool, pause), process.said())};
        }
        const Duration time = process.last_output_at() - sent;
        if (first) run.first_reply_time = run.load_time + std::max(time, Duration());
        if (run.outputs.size() == 1) run.second_reply_time = std::max(time, Duration());
        run.slowest = std::max(run.slowest, time);
        run.all_output += process.output();
        if (pause == Pause::exited) {
            run.exit = fmt::format("{} when given {}", process.exit().describe(), quote(request));
            return run;
        }
        run.outputs.push_back(process.take_output().substr(first ? run.banner.size() : 0));
        guessed |= pause == Pause::quiet;
    }
    const bool silent = std::ranges::any_of(run.outputs, &std::string::empty);
    if (silent || guessed) {
        process.close_input();
        process.await_rest(silent ? pool.call_timeout : longest_farewell, longest_farewell);
        run.last_output = process.take_output();
        run.all_output += run.last_output;
    }
    run.maybe_hurried =
        guessed && (silent || !run.last_output.empty() || run.slowest > patience / 2);
    run.said = process.said();
    process.stop();
    return run;
}

Result<FilterRun> watch_filter(const config::PoolSettings& pool, const std::string& request) {
    const Time started = io::now();
    WatchedProcess process(pool);
    process.await_start(pool.rules.start_timeout);
    const Time sent = io::now();
    process.write(framed(pool, request));
    process.close_input();
    const Pause pause = process.await_rest(pool.call_timeout, forever);
    if (pause != Pause::exited) return Problem{describe_excess(pool, pause) + process.said()};
    const worker::Exit& exit = process.exit();
    if (exit.signal != 0 || !exit.launch_failure.empty()) {
        return Problem{exit.describe() + process.said()};
    }
    return FilterRun{io::now() - started, io::now() - sent, exit.status, process.take_output(),
                     process.said()};
}

LoneRun watch_alone(const config::PoolSettings& pool, const std::optional<std::string>& request,
                    Duration patience) {
    WatchedProcess process(pool);
    process.await_start(pool.rules.start_timeout);
    if (request) {
        process.write(framed(pool, *request));
        process.await_rest(pool.call_timeout, patience);
    }
    process.close_input();
    const bool ended = process.await_rest(longest_farewell, forever) == Pause::exited;
    return {process.take_output(), ended};
}

}  // namespace procpool::cli
