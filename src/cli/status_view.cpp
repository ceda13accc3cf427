#include "cli/status_view.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"
#include "base/units.hpp"

namespace procpool::cli {
namespace {

enum Colour { none = 0, bold = 1, faint = 2, red = 31, green = 32, yellow = 33, blue = 34 };

std::string paint(const Style& style, Colour colour, const std::string& text) {
    if (!style.colour || colour == none || text.empty()) return text;
    return fmt::format("\x1b[{}m{}\x1b[0m", static_cast<int>(colour), text);
}

Colour colour_of(std::string_view state) {
    if (state == "ready" || state == "running" || state == "idle") return green;
    if (state == "busy") return blue;
    if (state == "full") return red;
    return state == "overflow" || state == "starting" ? yellow : none;
}

// Under --listen the supervisor sees no connection, so it cannot tell an idle worker from a busy or
// a hung one.
bool is_unseen(const Value& pool) { return pool["kind"].text == "listening"; }

std::string state_of(const Value& pool) {
    return is_unseen(pool) && pool["state"].text == "ready" ? "running" : pool["state"].text;
}

using Row = std::vector<std::string>;

// A letter in `alignment` for each column: `l`, `r`, or `s` for a state, which has its colour.
std::string table(const std::vector<Row>& rows, std::string_view alignment, const Style& style) {
    std::vector<std::size_t> widths(alignment.size());
    for (const Row& row : rows) {
        for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
    }
    std::string text;
    for (const Row& row : rows) {
        std::string line;
        for (std::size_t i = 0; i < row.size(); ++i) {
            const std::string gap(widths[i] - row[i].size(), ' ');
            const std::string cell =
                paint(style, alignment[i] == 's' ? colour_of(row[i]) : none, row[i]);
            line += alignment[i] == 'r' ? gap + cell : cell + gap;
            line += "  ";
        }
        line.erase(line.find_last_not_of(' ') + 1);
        text += paint(style, text.empty() ? bold : none, line) + "\n";
    }
    return text;
}

// One cell for each place in the pool, or a share of the width if there are too many.
std::string bar(const Value& pool, const Style& style) {
    const std::int64_t size = pool["size"].integer;
    const std::int64_t busy = pool["busy"].integer;
    const std::int64_t running = busy + pool["idle"].integer;
    const std::int64_t coming = running + pool["starting"].integer;
    const std::int64_t places =
        std::max({size + pool["max_overflow"].integer, coming, std::int64_t{1}});
    const auto room = static_cast<std::int64_t>(std::max<std::size_t>(style.columns, 24) - 5);
    const std::int64_t width =
        places > room ? room : places * std::min<std::int64_t>(4, room / places);

    std::string text;
    std::int64_t drawn = 0;
    const auto draw = [&](std::int64_t up_to, char mark, Colour colour) {
        const std::int64_t end = (up_to * width + places - 1) / places;
        text += paint(style, colour, std::string(static_cast<std::size_t>(end - drawn), mark));
        drawn = end;
    };
    draw(std::min(busy, size), '#', blue);
    draw(busy, '+', yellow);
    draw(running, '-', green);
    draw(coming, '?', faint);
    draw(places, ' ', none);
    return "[" + text + "]";
}

// What only some pools have. Empty for the others.
std::string calls_in_hand(const Value& pool) {
    const auto now = [&](std::string_view field) { return pool[field].integer; };
    std::string text;
    if (now("concurrency") > 1) {
        text = fmt::format("{} running, up to {} on a worker", now("holders"), now("concurrency"));
    }
    if (now("kept") > 0) text += fmt::format("{}{} kept", text.empty() ? "" : "; ", now("kept"));
    return text;
}

std::string live_use(const Value& pool, const Value& before, double seconds, const Style& style) {
    const auto now = [&](std::string_view field) { return pool[field].integer; };
    const auto gain = [&](std::string_view field) {
        return static_cast<double>(std::max<std::int64_t>(0, now(field) - before[field].integer));
    };
    const auto mean = [](double micros, double count) {
        return count > 0 ? roughly(1us * micros / count) : "-";
    };
    // To people, a connection to the gateway is a call.
    const double calls = gain("calls") + gain("relays");
    std::string text = "  " + bar(pool, style) + "\n";
    text += fmt::format(
        "  {} busy {}   {} overflow {}   {} idle {}   ? starting {}   {}\n",
        paint(style, blue, "#"), now("busy"), paint(style, yellow, "+"), now("overflow"),
        paint(style, green, "-"), now("idle"), now("starting"),
        paint(style, now("waiting") > 0 ? red : none, fmt::format("waiting {}", now("waiting"))));
    text += fmt::format("  {:.0f} calls/s   {:.0f} checkouts/s   mean wait {}   mean call {}\n",
                        calls / seconds, gain("checkouts") / seconds,
                        mean(gain("wait_us"), gain("checkouts")),
                        mean(gain("call_us") + gain("relay_us"), calls));
    text +=
        fmt::format("  in all: {} calls, {} failed, {} refused, {} crashes\n",
                    now("calls") + now("relays"), now("failures"), now("refusals"), now("crashes"));
    if (const std::string calls_now = calls_in_hand(pool); !calls_now.empty())
        text += "  now: " + calls_now + "\n";
    return text;
}

std::string live_pool(const Value& pool, const Value& before, double seconds, const Style& style) {
    const auto now = [&](std::string_view field) { return pool[field].integer; };
    const std::string state = state_of(pool);
    std::string text =
        fmt::format("{}  {}  size {}, max overflow {}{}\n", paint(style, bold, pool["pool"].text),
                    paint(style, colour_of(state), state), now("size"), now("max_overflow"),
                    now("stopping") > 0 ? fmt::format(", {} stopping", now("stopping")) : "");
    text += is_unseen(pool)
                ? fmt::format(
                      "  {} running, {} starting, {} crashes; under --listen, calls are not seen\n",
                      now("idle"), now("starting"), now("crashes"))
                : live_use(pool, before, seconds, style);
    if (const std::string error = last_error(pool); !error.empty()) {
        const std::string line = "  last error: " + error;
        text += paint(style, faint, std::string(first_bytes(line, style.columns - 1))) + "\n";
    }
    return text;
}

}  // namespace

std::string last_error(const Value& pool) { return printable(pool["last_error_brief"].text); }

std::string pool_table(const Snapshot& pools, const Style& style) {
    std::vector<Row> rows{{"POOL", "STATE", "SIZE", "IDLE", "BUSY", "OVERFLOW", "WAITING", "CALLS",
                           "FAILED", "CRASHES", "STOPPING"}};
    std::string notes;
    for (const Value& pool : pools) {
        const auto count = [&](std::string_view field) {
            return std::to_string(pool[field].integer);
        };
        const auto if_seen = [&](const std::string& cell) { return is_unseen(pool) ? "?" : cell; };
        rows.push_back({pool["pool"].text, state_of(pool), count("size"), if_seen(count("idle")),
                        if_seen(count("busy")), count("overflow") + "/" + count("max_overflow"),
                        if_seen(count("waiting")),
                        if_seen(std::to_string(pool["calls"].integer + pool["relays"].integer)),
                        if_seen(count("failures")), count("crashes"), count("stopping")});
        if (const std::string calls = calls_in_hand(pool); !calls.empty()) {
            notes += fmt::format("Calls in {}: {}\n", pool["pool"].text, calls);
        }
        if (const std::string error = last_error(pool); !error.empty()) {
            notes += fmt::format("Last error in {}: {}\n", pool["pool"].text, error);
        }
    }
    return table(rows, "lsrrrrrrrrr", style) + (notes.empty() ? "" : "\n" + notes);
}

std::string worker_table(const Snapshot& pools, const Style& style) {
    std::vector<Row> rows{{"POOL", "PID", "SLOT", "STATE", "USES", "AGE", "BUSY", "MEMORY", ""}};
    for (const Value& pool : pools) {
        for (const Value& worker : pool["workers"].items) {
            const auto number = [&](std::string_view field) { return worker[field].integer; };
            const auto time = [&](std::string_view field) { return roughly(1ms * number(field)); };
            const bool unseen = is_unseen(pool);
            const std::string& state = worker["state"].text;
            const std::string busy = number("holders") > 0 ? time("busy_ms") : "-";
            rows.push_back(
                {pool["pool"].text, std::to_string(number("pid")), std::to_string(number("slot")),
                 unseen && state == "idle" ? "running" : state,
                 unseen ? "?" : std::to_string(number("uses")), time("age_ms"), unseen ? "?" : busy,
                 fmt::format("{:.1f}M", static_cast<double>(number("memory_bytes")) / 0x1p20),
                 worker["address"].text});
            if (!worker["address"].text.empty()) rows[0].back() = "ADDRESS";
        }
    }
    return table(rows, "lrrsrrrrl", style);
}

std::string call_table(const std::vector<Value>& calls) {
    std::vector<Row> rows{{"ID", "POOL", "STATE", "CALLER", "PID", "AGE", "WHAT"}};
    for (const Value& call : calls) {
        const auto text = [&](std::string_view field, const std::string& otherwise = "-") {
            return call[field].text.empty() ? otherwise : printable(call[field].text);
        };
        const std::int64_t pid = call["pid"].integer;
        rows.push_back({text("id"), text("pool"), text("state"), text("caller"),
                        pid == 0 ? "-" : std::to_string(pid), roughly(1ms * call["age_ms"].integer),
                        text("request", text("kind"))});
    }
    return table(rows, "llllrrl", {});
}

std::string live_view(const Snapshot& pools, const Snapshot& before, Duration elapsed,
                      const Style& style) {
    std::string text;
    for (const Value& pool : pools) {
        const auto earlier = std::ranges::find_if(
            before, [&](const Value& each) { return each["pool"].text == pool["pool"].text; });
        const double seconds = std::max(0.001, std::chrono::duration<double>(elapsed).count());
        text += live_pool(pool, earlier == before.end() ? pool : *earlier, seconds, style) + "\n";
    }
    return text;
}

}  // namespace procpool::cli
