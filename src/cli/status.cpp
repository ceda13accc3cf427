#include <thread>

#include "base/environment.hpp"
#include "base/text.hpp"
#include "cli/output.hpp"
#include "cli/status_view.hpp"
#include "cli/target.hpp"
#include "io/json.hpp"

namespace procpool::cli {
namespace {

Value text(std::string words) {
    Value value;
    value.type = Value::Type::text;
    value.text = std::move(words);
    return value;
}

Snapshot take_snapshot(Client& client, const Arguments& arguments) {
    const auto only = arguments.value("pool");
    Snapshot pools;
    for (const std::string& name : only ? std::vector{*only} : client.pools()) {
        try {
            Value pool = client.status(name);
            pool.items.insert(pool.items.begin(), {text("pool"), text(name)});
            if (arguments.has("workers")) {
                pool.items.insert(pool.items.end(),
                                  {text("workers"), client.command({"WORKERS", name})});
            }
            pools.push_back(std::move(pool));
        } catch (const Error& error) {
            // A reload may have removed it since it was listed.
            if (only || error.code() != Code::no_pool) throw;
        }
    }
    return pools;
}

Style style_of_stdout() {
    return {.colour = ::isatty(STDOUT_FILENO) != 0 && !variable("NO_COLOR"),
            .columns = terminal_size(STDOUT_FILENO).columns};
}

std::string json_lines(const Snapshot& pools) {
    std::string lines;
    for (const Value& pool : pools) lines += io::map_to_json(pool) + "\n";
    return lines;
}

// Draws over the last picture, since clearing the screen first would flicker.
void redraw(std::string_view picture) {
    const auto lines = split(picture, '\n');
    std::string frame = "\x1b[H";
    for (std::size_t i = 0; i + 1 < std::min(lines.size(), terminal_size(STDOUT_FILENO).rows);
         ++i) {
        frame.append(lines[i]).append("\x1b[K\n");
    }
    print(frame + "\x1b[J");
}

[[noreturn]] void watch(Client& client, const Arguments& arguments) {
    using Clock = std::chrono::steady_clock;
    Snapshot before;
    for (Clock::time_point then = Clock::now();; std::this_thread::sleep_for(1s)) {
        Snapshot pools = take_snapshot(client, arguments);
        const auto elapsed = std::chrono::duration_cast<Duration>(Clock::now() - then);
        then += elapsed;
        const Style style = style_of_stdout();
        std::string picture = live_view(pools, before, elapsed, style);
        if (arguments.has("workers")) picture += worker_table(pools, style);
        if (arguments.has("json")) {
            print(json_lines(pools));
        } else {
            ::isatty(STDOUT_FILENO) != 0 ? redraw(picture) : print(picture);
        }
        before = std::move(pools);
    }
}

int check(Client& client, const Arguments& arguments) {
    client.command({"PING"});  // It fails once the supervisor is stopping.
    int status = EX_OK;
    for (const Value& pool : take_snapshot(client, arguments)) {
        if (pool["idle"].integer + pool["busy"].integer > 0) continue;
        const std::string error = last_error(pool);
        complain("pool " + pool["pool"].text + " has no idle or busy worker" +
                 (error.empty() ? "" : "; last error: " + error));
        status = EX_TEMPFAIL;
    }
    return status;
}

int status(const Arguments& arguments) {
    Client client(socket_of(arguments));
    if (arguments.has("check")) return check(client, arguments);
    if (arguments.has("watch")) watch(client, arguments);
    const Snapshot pools = take_snapshot(client, arguments);
    const Style style = style_of_stdout();
    if (arguments.has("json")) {
        print(json_lines(pools));
    } else {
        print(pool_table(pools, style) +
              (arguments.has("workers") ? "\n" + worker_table(pools, style) : ""));
    }
    return EX_OK;
}

}  // namespace

Command status_command() {
    return {.name = "status",
            .summary = "Show the pools",
            .options = {socket_option,
                        {"pool", "NAME", "Only this pool"},
                        {"workers", "", "Show each worker too"},
                        {"json", "", "Print a line of JSON for each pool"},
                        {"watch", "", "Show a live view, until interrupted"},
                        {"check", "", "Print nothing if the pools can serve; else say why"}},
            .run = status};
}

}  // namespace procpool::cli
