// Settings for a worker that reads one request to the end of its input, and exits.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "cli/try/report.hpp"
#include "cli/try/search.hpp"

namespace procpool::cli {
namespace {

// Whether a status other than 0 came with an answer, as a linter's does, and not with a complaint.
bool is_verdict(const config::PoolSettings& pool, const Run& run) {
    constexpr int lowest_of_the_shell = 126;
    if (run.output.empty() || run.status >= lowest_of_the_shell) return false;
    if (run.said.empty()) return true;
    const Run idle = run_alone(pool, {""});
    return idle.status && idle.said == run.said && idle.output != run.output;
}

// Runs each sample alone. Adds to the flags any --ok-status that the samples need.
Result<Advice> run_as_filter(const Subject& subject, FlagList flags) {
    const config::PoolSettings pool = subject.pool(flags);
    Runs runs;
    Texts outputs;
    std::set statuses{0};
    bool uses_stderr = has_flag(subject.given, "stderr");
    for (const std::string& request : subject.requests(pool)) {
        const Run& run = runs.emplace_back(run_alone(pool, {request}));
        const auto refusal = [&](const std::string& remedy) {
            return Problem{
                fmt::format("the program must accept each sample, but given {}, it {}{}{}",
                            quote(request), run.ending, remedy, run.said)};
        };
        if (!run.status) return refusal("");
        if (!pool.ok_statuses[static_cast<std::size_t>(*run.status)]) {
            if (has_flag(subject.given, "ok-status") || !is_verdict(pool, run)) {
                return refusal(
                    fmt::format(" (if that is an answer, give --ok-status 0,{}{})", *run.status,
                                run.said.empty() ? "" : ", and for one on stderr, --stderr merge"));
            }
            statuses.insert(*run.status);
        }
        uses_stderr = uses_stderr || !run.said.empty();
        outputs.push_back(run.output);
    }
    if (statuses.size() > 1) {
        flags.push_back({"ok-status", fmt::format("{}", fmt::join(statuses, ","))});
        // Otherwise a file that a linter cannot parse would get the empty reply of a clean one.
        if (!uses_stderr) flags.push_back({"stderr", "fail"});
    }
    return Advice{flags, outputs, Timing(runs)};
}

// A suffix would double the newline of a request that has one. A file has all that it needs.
bool may_lack_newline(const Subject& subject) {
    return !subject.from_files && !has_flag(subject.given, "suffix") &&
           std::ranges::none_of(subject.samples, [](auto& text) { return text.ends_with('\n'); });
}

// Whether a newline after each sample got more out of the program, as from a shell's `read`,
// which drops an unfinished line. That it only passes the newline on does not count.
bool newline_helps(const Advice& with, const Advice& without) {
    if (has_flag(without.flags, "ok-status") && !has_flag(with.flags, "ok-status")) return true;
    const auto lines = [](std::string_view text) {
        return std::ranges::count_if(split(text, '\n'), [](auto line) { return !line.empty(); });
    };
    bool always = true;
    for (std::size_t i = 0; i < with.outputs.size(); ++i) {
        if (without.outputs[i].empty() && lines(with.outputs[i]) > 0) return true;
        always = always && lines(with.outputs[i]) > lines(without.outputs[i]);
    }
    return always;
}

}  // namespace

Result<Advice> find_filter(const Subject& subject) {
    if (subject.pool().framing.marked()) {
        return Problem{"no pool would find the marker that was given; mend it, or leave it out"};
    }
    FlagList flags = subject.pool().one_shot() ? FlagList{} : FlagList{{"framing", "eof"}};
    auto claim = run_as_filter(subject, flags);
    if (may_lack_newline(subject)) {
        const FlagList with_newline = flags + FlagList{{"suffix", R"(\n)"}};
        const auto other = run_as_filter(subject, with_newline);
        if (other && (!claim || newline_helps(*other, *claim))) {
            subject.tell(
                "It needs a newline after each request, so the pool adds one. If your requests "
                "will end in one already, as files and piped lines do, leave --suffix out.");
            claim = other;
            flags = with_newline;
        }
    }
    if (!claim) return claim;
    if (std::ranges::all_of(claim->outputs, &std::string::empty)) {
        return Problem{
            fmt::format("it prints nothing on stdout for any sample{}{}", how_to_mark,
                        run_alone(subject.pool(flags), {subject.samples[0] + "\n"}).said)};
    }
    subject.tell(
        "Each request gets a process of its own, which is started ahead of time. The reply is all "
        "that it prints on stdout, including any banner.");
    if (has_flag(claim->flags, "ok-status")) {
        subject.tell(fmt::format(
            "It answers some samples with a status other than 0, as a linter does, so --ok-status "
            "lists those; add any other that it has. A crash may have such a status too, {}.",
            has_flag(claim->flags, "stderr") ? "so a call fails if anything comes on stderr"
                                             : "and may then pass for a reply"));
    }

    Proof proof = prove(subject, *claim);
    if (proof.only_differs) {
        const auto again = run_as_filter(subject, flags);
        claim->varies = again && again->outputs != claim->outputs;
        if (claim->varies) proof = prove(subject, *claim);
    }
    if (proof.advice) return *proof.advice;
    return Problem{
        "it works alone, but perhaps not beside a copy of itself, as when both use one "
        "file or port. In its arguments, %{dir} is a directory for each worker. On a pool, " +
        proof.failure};
}

// A filter needs no guess at where a reply ends, and takes any request. So it is preferred, unless
// it would change the replies, as a banner or a missing newline does.
Advice with_new_workers(const Subject& subject, const Advice& loop) {
    const auto same = [](std::string_view a, std::string_view b) { return chomp(a) == chomp(b); };
    if (loop.timing.exits && !subject.pool().framing.marked()) {
        auto filter = run_as_filter(subject, {{"framing", "eof"}});
        if (filter && std::ranges::equal(filter->outputs, loop.outputs, same)) {
            filter->varies = loop.varies;
            return *filter;
        }
    }
    return loop.with({{"max-uses", "1"}});
}

}  // namespace procpool::cli
