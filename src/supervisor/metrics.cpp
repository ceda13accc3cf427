#include "supervisor/metrics.hpp"

#include <fmt/format.h>

#include "lending/loan.hpp"
#include "protocol/error_groups.hpp"

namespace procpool::supervisor {
namespace {

using lending::Histogram;
using lending::Pools;

double seconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }

class Page {
public:
    explicit Page(const Pools& pools) : pools_(pools) {}

    void global(std::string_view name, std::string_view help, auto value) {
        begin(name, help, name.ends_with("_total") ? "counter" : "gauge");
        text_ += fmt::format("procpool_{} {}\n", name, value);
    }

    // `write` is given each pool in turn, and calls `sample`.
    template <class Write>
    void per_pool(std::string_view name, std::string_view help, Write write) {
        begin(name, help,
              name.ends_with("_total")                                        ? "counter"
              : name.ends_with("_seconds") && !name.ends_with("_age_seconds") ? "histogram"
                                                                              : "gauge");
        for (const auto& pool : pools_.list()) write(*(pool_ = pool.get()));
    }

    // Pool names have no character that a label would need to escape.
    void sample(auto value, std::string_view label = "", std::string_view label_value = "",
                std::string_view suffix = "") {
        const auto extra = label.empty() ? "" : fmt::format(",{}=\"{}\"", label, label_value);
        text_ += fmt::format("procpool_{}{}{{pool=\"{}\"{}}} {}\n", name_, suffix, pool_->name(),
                             extra, value);
    }

    void sample(const Histogram& histogram) {
        std::uint64_t so_far = 0;
        for (std::size_t i = 0; i < Histogram::bounds.size(); ++i) {
            so_far += histogram.buckets[i];
            sample(so_far, "le", fmt::format("{}", seconds(Histogram::bounds[i])), "_bucket");
        }
        sample(histogram.count, "le", "+Inf", "_bucket");
        sample(seconds(histogram.sum), "", "", "_sum");
        sample(histogram.count, "", "", "_count");
    }

    std::string finish() { return std::move(text_); }

private:
    void begin(std::string_view name, std::string_view help, const char* type) {
        name_ = name;
        text_ +=
            fmt::format("# HELP procpool_{0} {1}\n# TYPE procpool_{0} {2}\n", name, help, type);
    }

    const Pools& pools_;
    std::string text_;
    std::string_view name_;
    const lending::RunningPool* pool_ = nullptr;
};

// A lease between two calls is no call, and nor is a connection.
Duration age_of_oldest_call(const lending::RunningPool& pool) {
    Duration oldest{};
    for (const lending::Loan* loan : pool.loans()) {
        const lending::Trace trace = loan->trace();
        if (trace.id.empty() && trace.label.empty()) continue;
        oldest = std::max(oldest, io::now() - trace.asked);
    }
    return oldest;
}

void add_gauges(Page& page) {
    page.per_pool("size", "Workers that are always running.",
                  [&](auto& pool) { page.sample(pool.state().rules().size); });
    page.per_pool("max_overflow", "Extra workers allowed under load.",
                  [&](auto& pool) { page.sample(pool.state().rules().max_overflow); });
    page.per_pool("workers", "Workers in each state.", [&](auto& pool) {
        const pool::Counts counts = pool.state().counts();
        page.sample(counts.starting, "state", "starting");
        page.sample(counts.idle, "state", "idle");
        page.sample(counts.busy, "state", "busy");
        page.sample(counts.stopping, "state", "stopping");
    });
    page.per_pool("overflow", "Idle and busy workers beyond the size.",
                  [&](auto& pool) { page.sample(pool.state().counts().overflow); });
    page.per_pool("concurrency", "Calls or connections that a worker takes at once.",
                  [&](auto& pool) { page.sample(pool.state().rules().traits.concurrency); });
    page.per_pool("holders", "Calls, leases and connections that have a worker.",
                  [&](auto& pool) { page.sample(pool.crew().holders()); });
    page.per_pool("waiting", "Callers in the queue.",
                  [&](auto& pool) { page.sample(pool.state().counts().waiting); });
}

void add_counters(Page& page) {
    page.per_pool("checkouts_total", "Calls, leases and gateway connections that got a worker.",
                  [&](auto& pool) { page.sample(pool.records().stats().waits.count); });
    page.per_pool("calls_total", "CALL and SEND requests that reached a worker and ended.",
                  [&](auto& pool) { page.sample(pool.records().stats().calls.count); });
    page.per_pool("connections_total", "Connections to the gateway.",
                  [&](auto& pool) { page.sample(pool.records().stats().connections); });
    page.per_pool("errors_total", "Refused checkouts and failed calls, by code.", [&](auto& pool) {
        for (const auto& group : {protocol::refusals, protocol::failures}) {
            for (const Code code : group) {
                page.sample(pool.records().stats().of(code), "code", name(code));
            }
        }
        page.sample(pool.records().stats().of(Code::rejected), "code", name(Code::rejected));
    });
    page.per_pool("starts_total", "Workers started.",
                  [&](auto& pool) { page.sample(pool.records().stats().starts); });
    page.per_pool("failed_starts_total", "Starts that failed.",
                  [&](auto& pool) { page.sample(pool.records().stats().failed_starts); });
    page.per_pool("retirements_total", "Workers retired, by reason.", [&](auto& pool) {
        for (std::size_t reason = 0;
             const std::uint64_t count : pool.records().stats().retirements) {
            page.sample(count, "reason", reason_names[reason++]);
        }
    });
}

}  // namespace

std::string render_metrics(const Pools& pools, const lending::Keeper& keeper,
                           const worker::Census& census, const Totals& totals) {
    Page page(pools);
    add_gauges(page);
    page.per_pool("kept_calls", "Kept calls that wait, run or have an outcome.",
                  [&](auto& pool) { page.sample(keeper.count(pool.name())); });
    page.per_pool("memory_bytes", "Resident memory of the workers and their children.",
                  [&](auto& pool) {
                      std::uint64_t sum = 0;
                      for (const pid_t pid : pool.crew().pids()) sum += census.resident(pid);
                      page.sample(sum);
                  });
    page.per_pool("oldest_call_age_seconds", "Age of the oldest call that waits or runs.",
                  [&](auto& pool) { page.sample(seconds(age_of_oldest_call(pool))); });
    add_counters(page);
    page.per_pool("wait_seconds", "Time in the queue, for checkouts that got a worker.",
                  [&](auto& pool) { page.sample(pool.records().stats().waits); });
    page.per_pool("call_seconds", "Time from a request to its reply or failure.",
                  [&](auto& pool) { page.sample(pool.records().stats().calls); });
    page.per_pool("relay_seconds", "Time for which a gateway connection had a worker.",
                  [&](auto& pool) { page.sample(pool.records().stats().relays); });
    page.global("clients", "Connections to the socket, the admin socket and --http.",
                totals.clients);
    page.global("buffered_bytes", "Requests and replies held for clients.", totals.buffered_bytes);
    page.global("kept_bytes", "What kept calls take of --max-kept.", keeper.bytes());
    page.global("longest_turn_seconds",
                "The longest that the supervisor has kept all else waiting.",
                seconds(totals.longest_turn));
    page.global("last_reload_timestamp_seconds", "When the last reload ended, or 0.",
                totals.last_reload.ended);
    page.global("last_reload_successful", "0 if the last reload failed, and otherwise 1.",
                totals.last_reload.succeeded ? 1 : 0);
    page.global("refused_clients_total", "Connections over the limit on clients.",
                totals.refused_clients);
    page.global("lost_log_lines_total", "Lines that could not be logged.", totals.lost_log_lines);
    page.global("lost_events_total", "Events that a slow reader missed.", totals.lost_events);
    return page.finish();
}

}  // namespace procpool::supervisor
