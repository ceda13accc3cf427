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

// Whether a newline after each sample got more out of the program, as from a shell's `read`,
// which drops an unfinished line. That it only passes the newline on does not count.
bool says_more(const std::vector<std::string>& with, const std::vector<std::string>& without) {
    const auto lines = [](std::string_view text) {
        return std::ranges::count_if(split(text, '\n'), [](auto line) { return !line.empty(); });
    };
    bool always = true;
    for (std::size_t i = 0; i < with.size(); ++i) {
        if (without[i].empty() && lines(with[i]) > 0) return true;
        always = always && lines(with[i]) > lines(without[i]);
    }
    return always;
}

bool has_flag(const FlagList& flags, std::string_view name) {
    return std::ranges::find(flags, name, &Arguments::Flag::name) != flags.end();
}

// A suffix would double the newline of a request that has one. A file has all that it needs.
bool may_lack_newline(const Subject& subject) {
    return !subject.from_files && !has_flag(subject.given, "suffix") &&
           std::ranges::none_of(subject.samples, [](auto& text) { return text.ends_with('\n'); });
}

// Whether a status other than 0 came with an answer, as a linter's does, and not with a complaint.
bool is_verdict(const config::PoolSettings& pool, const FilterRun& run) {
    constexpr int lowest_of_the_shell = 126;
    if (run.output.empty() || run.status >= lowest_of_the_shell) return false;
    if (run.said.empty()) return true;
    const auto idle = watch_filter(pool, "");
    return idle && idle->said == run.said && idle->output != run.output;
}

Problem refusal_of(const std::string& request, const std::string& what_it_did) {
    return {
        fmt::format("only samples that it accepts can show the settings, and given {} alone, it {}",
                    quote(request), what_it_did)};
}

}  // namespace

Result<Advice> Search::as_filter() {
    const config::PoolSettings given = subject_.settings().pools[0];
    if (given.framing.marked()) {
        return Problem{"no pool would find the marker that was given; mend it, or leave it out"};
    }
    FlagList flags = given.one_shot() ? FlagList{} : FlagList{{"framing", "eof"}};
    auto claim = filter_samples(flags);
    if (may_lack_newline(subject_)) {
        const FlagList with_newline = flags + FlagList{{"suffix", R"(\n)"}};
        auto better = filter_samples(with_newline);
        const auto fails = [](const Advice& each) { return has_flag(each.flags, "ok-status"); };
        if (better && (!claim || says_more(better->replies, claim->replies) ||
                       (fails(*claim) && !fails(*better)))) {
            tell_(
                "It needs a newline after each request, so the pool adds one. If your requests "
                "will end in one already, as files and piped lines do, leave --suffix out.");
            claim = std::move(better);
            flags = with_newline;
        }
    }
    if (!claim) return claim;
    const config::PoolSettings pool = subject_.settings(flags).pools[0];
    if (std::ranges::all_of(claim->replies, &std::string::empty)) {
        const auto run = watch_filter(pool, subject_.samples[0] + "\n");
        return Problem{fmt::format("it prints nothing on stdout for any sample{}{}", how_to_mark,
                                   run ? run->said : "")};
    }
    tell_(
        "So each request gets a process of its own, which is started ahead of time. The reply is "
        "all that it prints on stdout, including any banner.");
    if (has_flag(claim->flags, "ok-status")) {
        tell_(fmt::format(
            "It answers some samples with a status other than 0, as a linter does, so --ok-status "
            "lists those; add any other that it has. A crash may have such a status too, {}.",
            has_flag(claim->flags, "stderr") ? "so a call fails if anything comes on stderr"
                                             : "and may then pass for a reply"));
    }

    Proof proof = prove(*claim);
    if (proof.only_differs) {
        if (const auto again = filter_samples(flags); again && again->replies != claim->replies) {
            note_varying();
            proof = prove(*claim);
        }
    }
    if (proof.advice) return *proof.advice;
    return Problem{
        "it works alone, but perhaps not beside a copy of itself, as when both use one "
        "file or port. In its arguments, %{dir} is a directory for each worker. On a pool, " +
        proof.failure};
}

// What it prints for each sample, with the flags and any --ok-status that it needs.
Result<Advice> Search::filter_samples(const FlagList& flags) {
    const config::PoolSettings pool = subject_.settings(flags).pools[0];
    Advice claim{.flags = flags, .replies = {}};
    std::set statuses{0};
    bool uses_stderr = has_flag(subject_.given, "stderr");
    for (const std::string& request : subject_.requests(pool)) {
        auto run = watch_filter(pool, request);
        if (!run) return refusal_of(request, run.problem().message);
        if (!pool.ok_statuses[static_cast<std::size_t>(run->status)]) {
            if (has_flag(subject_.given, "ok-status") || !is_verdict(pool, *run)) {
                return refusal_of(
                    request,
                    fmt::format("exited with status {0} (if that is an answer, give --ok-status "
                                "0,{0}{1}){2}",
                                run->status,
                                run->said.empty() ? "" : ", and for one on stderr, --stderr merge",
                                run->said));
            }
            statuses.insert(run->status);
        }
        if (claim.replies.empty()) {
            cold_reply_time_ = run->time;
            load_time_ = run->time - run->reply_time;
        }
        longest_ = std::max(longest_, run->time);
        uses_stderr = uses_stderr || !run->said.empty();
        claim.replies.push_back(std::move(run->output));
    }
    if (statuses.size() > 1) {
        claim.flags.push_back({"ok-status", fmt::format("{}", fmt::join(statuses, ","))});
        // Or a file that it cannot even parse would get the empty reply of a clean one.
        if (!uses_stderr) claim.flags.push_back({"stderr", "fail"});
    }
    return claim;
}

// For a loop. As a filter it needs no guess at where a reply ends, and takes any request. But that
// must not change its replies, as a banner or a missing newline would.
Advice Search::with_new_workers(const Advice& loop) {
    const auto same = [](std::string_view a, std::string_view b) { return chomp(a) == chomp(b); };
    if (!subject_.settings().pools[0].framing.marked()) {
        const auto filter = filter_samples({{"framing", "eof"}});
        if (filter && std::ranges::equal(filter->replies, own_outputs_, same)) return *filter;
    }
    return {loop.flags + FlagList{{"max-uses", "1"}}, loop.replies};
}

}  // namespace procpool::cli
