// Settings for a worker that reads one request to the end of its input, and exits.

#include <fmt/format.h>

#include <algorithm>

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

}  // namespace

Result<Advice> Search::as_filter() {
    if (subject_.settings().pools[0].framing.marked()) {
        return Problem{"no pool would find the marker that was given; mend it, or leave it out"};
    }
    FlagList flags{{"framing", "eof"}};
    auto outputs = filter_samples(flags);
    if (subject_.settings().pools[0].framing.suffix.empty()) {
        const FlagList with_newline = flags + FlagList{{"suffix", R"(\n)"}};
        if (auto better = filter_samples(with_newline);
            better && (!outputs || says_more(*better, *outputs))) {
            tell_("It needs a newline after each request.");
            outputs = std::move(better);
            flags = with_newline;
        }
    }
    if (!outputs) return outputs.problem();
    if (std::ranges::all_of(*outputs, &std::string::empty)) {
        const auto run =
            watch_filter(subject_.settings(flags).pools[0], subject_.samples[0] + "\n");
        return Problem{fmt::format("it prints nothing on stdout for any sample{}{}", how_to_mark,
                                   run ? run->said : "")};
    }
    tell_(
        "So each request gets a process of its own, which is started ahead of time. The reply is "
        "all that it prints, including any banner.");

    Proof proof = prove(flags, *outputs);
    if (proof.only_differs) {
        if (const auto again = filter_samples(flags); again && *again != *outputs) {
            note_varying();
            proof = prove(flags, *outputs);
        }
    }
    if (proof.advice) return *proof.advice;
    return Problem{
        "it works alone, but perhaps not beside a copy of itself, as when both use one "
        "file or port. In its arguments, %{dir} is a directory for each worker. On a pool, " +
        proof.failure};
}

Result<Search::Texts> Search::filter_samples(const FlagList& flags) {
    const config::PoolSettings pool = subject_.settings(flags).pools[0];
    Texts outputs;
    for (const std::string& request : subject_.requests(pool)) {
        auto run = watch_filter(pool, request);
        if (!run) {
            return Problem{
                fmt::format("only samples that it accepts can show the settings, and given "
                            "{} alone, it {}",
                            quote(request), run.problem().message)};
        }
        if (outputs.empty()) cold_reply_time_ = run->time;
        longest_ = std::max(longest_, run->time);
        outputs.push_back(std::move(run->output));
    }
    return outputs;
}

}  // namespace procpool::cli
