// Settings for a worker that stays, and serves one request after another.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/text.hpp"
#include "cli/try/reply_end.hpp"
#include "cli/try/report.hpp"
#include "cli/try/search.hpp"
#include "cli/try/session.hpp"

namespace procpool::cli {
namespace {

// A program that is silent for so long after the end of its input may be one that never exits.
constexpr Duration longest_farewell = 5s;

Runs run_each(const Subject& subject, const FlagList& flags, Pace pace) {
    const config::PoolSettings pool = subject.pool(flags);
    Runs runs;
    for (const std::string& request : subject.requests(pool)) {
        runs.push_back(run_alone(pool, {request}, pace));
    }
    return runs;
}

// With these flags a new worker is sent the first sample, and all that it prints before the reply
// is taken for its banner.
FlagList probe_flags(const Subject& subject, const Advice& claim) {
    const config::PoolSettings pool = subject.pool(claim.flags);
    FlagList flags{{"probe", fold(subject.requests(pool)[0])}};
    if (!pool.framing.marked()) {
        const std::string reply = as_reply(pool.framing, claim.outputs[0]).value_or("");
        flags.push_back({"probe-reply", "^" + as_regex(reply) + "$"});
    }
    return flags;
}

// The settings to try, the best first.
std::vector<Advice> list_candidates(const Subject& subject, const Session& session,
                                    const Advice& base) {
    const config::PoolSettings given = subject.pool();
    const auto has_lines = [](const std::string& request) { return contains(request, "\n"); };
    const bool needs_suffix =
        given.framing.suffix.empty() && std::ranges::any_of(subject.requests(given), has_lines);
    const auto ends = given.framing.marked() ? std::vector<FlagList>(1)
                                             : find_reply_ends(subject.samples, base.outputs);
    std::vector<Advice> candidates;
    for (const FlagList& end : ends) {
        Advice claim = base.with(end);
        if (needs_suffix) claim.flags.push_back({"suffix", R"(\n)"});
        if (!session.banner_is_late) candidates.push_back(claim);
        // Only a pool can show whether the banner comes before the program's first read.
        if (!session.banner.empty()) candidates.push_back(claim.with(probe_flags(subject, claim)));
    }
    return candidates;
}

// For a program that printed the same twice alone, but something else on a pool.
Proof prove_without_memory(const Subject& subject, const Advice& claim, const Proof& failed) {
    Proof fresh = prove(subject, with_new_workers(subject, claim));
    if (!fresh.advice) return failed;
    subject.tell(fmt::format(
        "It remembers earlier requests: on a pool, {}. So each request gets a new worker. To let "
        "one caller build on its own requests, use each worker many times with {}, and hold one "
        "with `procpool attach`.",
        failed.failure, flags_as_text(subject.given + claim.flags)));
    return fresh;
}

// What the samples cannot prove.
void tell_assumptions(const Subject& subject, const Advice& loop) {
    subject.tell(fmt::format(
        "It answers at once, and {}. That must hold for every request, also for a bad one.",
        subject.pool(loop.flags).framing.marked()
            ? "each reply has the marker at its end and nowhere else"
            : "each reply is one line"));
    if (!has_flag(loop.flags, "trust-replies")) return;
    subject.tell(
        "A pool cannot see when it has finished a reply, so it needs --trust-replies. That takes "
        "on trust that it writes exactly one reply to every request, and nothing else on stdout: "
        "after one stray line, later callers would get each other's replies.");
}

// Whether the program printed no more for a request than for no input.
bool is_silent(const Run& run, const Run& idle) { return run.output.size() <= idle.output.size(); }

// `runs` are of each sample, with the input ended at once, and `idle` is a run with no input.
// `trust` is empty, until a pool has said that it cannot see the loop finish.
Result<std::optional<Advice>> try_candidates(const Subject& subject, const Runs& runs, Run idle,
                                             const FlagList& trust) {
    const std::optional<Advice> none;
    const Timing timing(runs);
    // A program may drop its work at the end of its input, or never exit. Then `runs` show too
    // little, and each sample is run again with the input held open until the program falls silent.
    // We do the same before trusting a loop, since no pool would notice a line that comes late.
    const bool patient = is_silent(runs[0], idle) || !timing.exits || !trust.empty();
    // The time to load is counted too, since it grows when the machine is busy.
    const Duration margin = (patient ? 400ms : 100ms) + std::min<Duration>(timing.load, 500ms);
    const Pace held{.hold = margin + 2 * (timing.slowest - timing.load),
                    .linger = timing.exits ? forever : margin};
    if (!idle.exited) idle = run_alone(subject.pool(), {}, {timing.load + held.hold, margin});
    auto session = find_session(subject, idle, held);
    if (!session) return none;

    // A program that never exits would never flush what it has buffered for a pipe.
    const FlagList streams = timing.exits ? FlagList{} : session->flags;
    const auto run_again = [&] { return run_each(subject, streams, patient ? held : Pace{}); };
    const Runs alone = patient ? run_again() : runs;
    session->note_late_banner(alone[0]);
    const Texts outputs = session->outputs_of(alone);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
        if (!outputs[i].empty()) continue;
        return Problem{fmt::format("it prints nothing for {}{}{}", quote(subject.samples[i]),
                                   how_to_mark, alone[i].said)};
    }
    if (session->answers == fmt::to_string(fmt::join(outputs, ""))) {
        subject.tell("It remembers earlier requests: it prints nothing for one that is repeated.");
        return none;
    }

    for (Advice claim : list_candidates(subject, *session, {session->flags, outputs, timing})) {
        claim = claim.with(trust);
        Proof proof = prove(subject, claim);
        // Each error about a loop that cannot be seen names this flag.
        if (trust.empty() && !proof.only_differs && contains(proof.failure, "--trust-replies")) {
            return try_candidates(subject, runs, idle, {{"trust-replies", "true"}});
        }
        if (proof.only_differs) {
            claim.varies = session->outputs_of(run_again()) != outputs;
            proof =
                claim.varies ? prove(subject, claim) : prove_without_memory(subject, claim, proof);
        }
        if (proof.advice) {
            tell_assumptions(subject, claim);
            return proof.advice;
        }
        subject.tell(
            fmt::format("On a pool with {}, {}.", flags_as_text(claim.flags), proof.failure));
    }
    subject.tell(
        "It answers at once, but the samples do not show where a reply ends. Give more samples, or "
        "make it print a marker and give --suffix and --until: its workers could then be used many "
        "times.");
    return none;
}

}  // namespace

Result<std::optional<Advice>> find_loop(const Subject& subject) {
    const config::PoolSettings pool = subject.pool();
    const std::string request = subject.requests(pool)[0];
    Run first = run_alone(pool, {request}, {.linger = longest_farewell});
    if (!first.has_read) {
        const char* remedy =
            first.exited ? " before it read its stdin. A worker takes its requests from there, "
                           "which many programs do if the file name is -"
                         : ". If it is a server, it needs --worker-socket; see procpool-worker(7)";
        return Problem{"it " + first.ending + remedy + first.said};
    }
    const Run idle = run_alone(pool, {}, {.linger = first.load_time + longest_farewell});
    // A program that exits when it has no work may only have needed more time.
    if (idle.exited && !first.exited && first.ending.empty()) first = run_alone(pool, {request});
    const Runs runs = first.exited ? run_each(subject, {}, {}) : Runs{first};
    for (std::size_t i = 0; i < runs.size(); ++i) {
        if (!idle.exited || runs[i].exited || !is_silent(runs[i], idle)) continue;
        return Problem{fmt::format("given {}, it {}{}", quote(subject.samples[i]), runs[i].ending,
                                   runs[i].said)};
    }
    return try_candidates(subject, runs, idle, {});
}

}  // namespace procpool::cli
