#include "supervisor/reports.hpp"

#include <numeric>

#include "config/kind.hpp"
#include "lending/loan.hpp"
#include "protocol/error_groups.hpp"
#include "supervisor/brief.hpp"

namespace procpool::supervisor {
namespace {

std::int64_t whole(std::uint64_t count) { return static_cast<std::int64_t>(count); }

io::Fields::value_type::second_type number_or_null(std::int64_t number) {
    if (number == 0) return "";
    return number;
}

std::int64_t total(const lending::Stats& stats, const auto& codes) {
    std::uint64_t sum = 0;
    for (const Code code : codes) sum += stats.of(code);
    return whole(sum);
}

const char* state_of(const pool::WorkerRecord& worker) {
    if (worker.starting()) return "starting";
    if (worker.busy() && worker.stage != pool::Stage::draining) return "busy";
    return worker.stage == pool::Stage::idle ? "idle" : "stopping";
}

const char* kind_of(const lending::Loan& loan) {
    if (!loan.trace().label.empty()) return "request";
    return std::array{"call", "stream", "lease", "connection"}.at(
        static_cast<std::size_t>(loan.use()));
}

// Those of earlier settings that a client of the gateway still holds.
std::int64_t count_outdated(const lending::RunningPool& pool) {
    return std::ranges::count_if(pool.state().roster().ids(), [&](pool::WorkerId id) {
        const lending::Member& member = pool.crew().at(id);
        return &member.worker->settings() != &pool.settings() &&
               std::ranges::count(member.holders, pool::Use::connection, &lending::Loan::use) > 0;
    });
}

}  // namespace

io::Fields report_status(const lending::RunningPool& pool, const lending::Keeper& keeper) {
    const pool::Counts counts = pool.state().counts();
    const pool::Rules& rules = pool.state().rules();
    const config::PoolSettings& settings = pool.settings();
    const lending::Stats& stats = pool.records().stats();
    return {{"state", std::string(counts.state)},
            {"size", whole(rules.size)},
            {"max_overflow", whole(rules.max_overflow)},
            {"idle", whole(counts.idle)},
            {"busy", whole(counts.busy)},
            {"overflow", whole(counts.overflow)},
            {"waiting", whole(counts.waiting)},
            {"starting", whole(counts.starting)},
            {"stopping", whole(counts.stopping)},
            {"kind", std::string(name(config::kind_of(settings)))},
            {"framing", std::string(settings.worker_socket ? "" : settings.framing.name())},
            {"data", std::string(settings.function ? name(settings.data) : "")},
            {"batch", whole(rules.traits.batch)},
            {"concurrency", whole(rules.traits.concurrency)},
            {"holders", whole(pool.crew().holders())},
            {"outdated", count_outdated(pool)},
            {"gateway", !settings.gateway       ? ""
                        : settings.gateway_http ? "requests"
                                                : "connections"},
            {"kept", whole(keeper.count(pool.name()))},
            {"template_pid", number_or_null(pool.crew().program().template_pid())},
            {"last_error", one_line(pool.records().last_error())},
            {"last_error_brief", in_brief(pool.records().last_error())},
            {"checkouts", whole(stats.waits.count)},
            {"calls", whole(stats.calls.count)},
            {"connections", whole(stats.connections)},
            {"relays", whole(stats.relays.count)},
            {"relay_us", stats.relays.sum.count()},
            {"refusals", total(stats, protocol::refusals)},
            {"failures", total(stats, protocol::failures)},
            {"starts", whole(stats.starts)},
            {"failed_starts", whole(stats.failed_starts)},
            {"crashes", whole(stats.of(Reason::crashed))},
            {"retirements", whole(std::reduce(stats.retirements.begin(), stats.retirements.end()))},
            {"wait_us", stats.waits.sum.count()},
            {"call_us", stats.calls.sum.count()}};
}

std::vector<io::Fields> report_workers(const lending::RunningPool& pool,
                                       const worker::Census& counts) {
    const pool::Roster& roster = pool.state().roster();
    auto ids = roster.ids();
    // Someone is sure to pass these pids to kill, so one that has none yet is left out.
    std::erase_if(ids, [&](pool::WorkerId id) { return pool.crew().at(id).worker->pid() == 0; });
    std::ranges::sort(ids, {}, [&](pool::WorkerId id) { return roster.at(id).slot; });
    std::vector<io::Fields> workers;
    for (const pool::WorkerId id : ids) {
        const lending::Member& member = pool.crew().at(id);
        const worker::Worker& worker = *member.worker;
        workers.push_back(
            {{"pid", worker.pid()},
             {"slot", whole(roster.at(id).slot)},
             {"state", state_of(roster.at(id))},
             {"uses", whole(roster.at(id).uses)},
             {"age_ms", (io::now() - worker.started_at()) / 1ms},
             {"busy_ms", member.holders.empty() ? 0 : (io::now() - member.lent_at) / 1ms},
             {"holders", whole(member.holders.size())},
             {"memory_bytes", whole(counts.resident(worker.pid()))},
             {"pss_bytes", number_or_null(whole(counts.proportional(worker.pid())))},
             {"address", worker.address().text()}});
    }
    return workers;
}

std::vector<io::Fields> report_calls(const lending::Pools& pools) {
    std::vector<const lending::Loan*> loans;
    for (const auto& pool : pools.list())
        std::ranges::copy(pool->loans(), std::back_inserter(loans));
    const auto end = loans.begin() + static_cast<long>(std::min(loans.size(), most_calls_reported));
    std::ranges::partial_sort(loans, end, {}, [](const lending::Loan* loan) {
        return std::pair(!loan->running(), loan->since());
    });
    std::vector<io::Fields> calls;
    for (const lending::Loan* loan : std::span(loans.begin(), end)) {
        const lending::Trace trace = loan->trace();
        calls.push_back({{"id", std::string(trace.id)},
                         {"pool", loan->pool().name()},
                         {"kind", kind_of(*loan)},
                         {"state", !loan->running() ? "waiting" : "running"},
                         {"caller", std::string(trace.caller)},
                         {"pid", number_or_null(!loan->running() ? 0 : loan->worker().pid())},
                         {"age_ms", (io::now() - loan->since()) / 1ms},
                         {"request", std::string(trace.label)}});
    }
    return calls;
}

}  // namespace procpool::supervisor
