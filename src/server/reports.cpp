#include "server/reports.hpp"

#include <fmt/core.h>

namespace procpool::server {
namespace {

// Empty text is null.
void write_map(protocol::Writer& out, const io::Fields& fields) {
    out.map(fields.size());
    for (const auto& [key, value] : fields) {
        const auto* text = std::get_if<std::string>(&value);
        out.text(key);
        text != nullptr ? out.text_or_null(*text) : out.integer(std::get<std::int64_t>(value));
    }
}

std::int64_t whole(std::uint64_t count) { return static_cast<std::int64_t>(count); }

const char* state_of(const pool::Worker& worker) {
    if (worker.starting()) return "starting";
    if (worker.busy()) return "busy";
    return worker.stage == pool::Stage::idle ? "idle" : "stopping";
}

}  // namespace

void write_status(protocol::Writer& out, const RunningPool& pool) {
    const pool::Census census = pool.state().census();
    const pool::Rules& rules = pool.state().rules();
    const config::PoolSettings& settings = pool.settings();
    const Stats& stats = pool.stats();
    write_map(
        out,
        {{"state", std::string(census.state)},
         {"size", whole(rules.size)},
         {"max_overflow", whole(rules.max_overflow)},
         {"idle", whole(census.idle)},
         {"busy", whole(census.busy)},
         {"overflow", whole(census.overflow)},
         {"waiting", whole(census.waiting)},
         {"starting", whole(census.starting)},
         {"stopping", whole(census.stopping)},
         {"framing", std::string(settings.worker_socket ? "" : settings.framing.name())},
         {"last_error", pool.last_error()},
         {"checkouts", whole(stats.waits.count)},
         {"calls", whole(stats.calls.count)},
         {"connections", whole(stats.connections)},
         {"refusals", whole(stats.errors_from(Code::full, Code::stopping))},
         {"failures", whole(stats.errors_from(Code::crashed, Code::bad_reply))},
         {"starts", whole(stats.starts)},
         {"failed_starts", whole(stats.failed_starts)},
         {"crashes", whole(stats.retirements[static_cast<std::size_t>(Reason::crashed)])},
         {"retirements", whole(std::reduce(stats.retirements.begin(), stats.retirements.end()))},
         {"wait_us", stats.waits.sum.count()},
         {"call_us", stats.calls.sum.count()}});
}

void write_workers(protocol::Writer& out, const RunningPool& pool, MemoryGauge& gauge) {
    const pool::Roster& roster = pool.state().roster();
    auto ids = roster.ids();
    // Someone is sure to pass these pids to kill, so one that has none yet is left out.
    std::erase_if(ids, [&](pool::WorkerId id) { return pool.member(id).worker->pid() == 0; });
    std::ranges::sort(ids, {}, [&](pool::WorkerId id) { return roster.at(id).slot; });
    out.array(ids.size());
    for (const pool::WorkerId id : ids) {
        const worker::Worker& worker = *pool.member(id).worker;
        write_map(out, {{"pid", worker.pid()},
                        {"slot", whole(roster.at(id).slot)},
                        {"state", state_of(roster.at(id))},
                        {"uses", whole(roster.at(id).uses)},
                        {"age_ms", (io::now() - worker.started_at()) / 1ms},
                        {"memory_bytes", whole(gauge.measure(worker.pid()))},
                        {"address", worker.address().text()}});
    }
}

std::string encode_event(const io::Fields& fields, protocol::Version version) {
    std::string bytes;
    protocol::Writer out(bytes, version);
    write_map(out, fields);
    return bytes;
}

std::string encode_lost_events(std::int64_t count, protocol::Version version) {
    const std::string message = fmt::format("{} events came too fast for this reader", count);
    auto fields = io::fields_of({.level = io::Level::warn, .event = "lost", .message = message});
    fields.emplace_back("count", count);
    return encode_event(fields, version);
}

}  // namespace procpool::server
