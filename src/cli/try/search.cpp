// The order of the search, and what both kinds of worker need: the proof, and --preload.

#include "cli/try/search.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"
#include "cli/try/proof.hpp"
#include "cli/try/report.hpp"

namespace procpool::cli {
namespace {

std::string first_difference(std::string_view got, std::string_view expected) {
    const auto same =
        static_cast<std::size_t>(std::ranges::mismatch(got, expected).in1 - got.begin());
    const std::string_view common = got.substr(0, same);
    const std::size_t start = same - last_bytes(common.substr(common.rfind('\n') + 1), 40).size();
    const auto part = [&](std::string_view text) {
        return quote(chomp(first_line_with_end(text.substr(start))));
    };
    return part(got) + " in place of " + part(expected);
}

}  // namespace

Result<Advice> Search::run() {
    auto loop = find_loop();
    if (!loop) return loop.problem();
    Result<Advice> advice = *loop ? **loop : as_filter();
    if (!advice) return advice;
    tell_(fmt::format("A pool of {} workers got {} calls in shuffled order, and gave {}.",
                      proof_workers, proof_rounds * subject_.samples.size(),
                      varies_ ? "one reply to each" : "the right reply to each"));
    consider_preload(*advice);
    return advice;
}

Search::Proof Search::prove(const FlagList& flags, const Texts& expected) {
    const auto replies = call_shuffled(subject_, flags, longest_);
    if (!replies) return {.failure = "a call got " + replies.problem().message};
    Advice advice{.flags = flags, .replies = {}};
    for (std::size_t sample = 0; sample < expected.size(); ++sample) {
        for (const std::string& reply : (*replies)[sample]) {
            if (varies_ || reply == expected[sample]) continue;
            return {
                .failure = fmt::format("the reply to {} had {}", quote(subject_.samples[sample]),
                                       first_difference(reply, expected[sample])),
                .only_differs = true};
        }
        advice.replies.push_back((*replies)[sample].front());
    }
    return {.advice = std::move(advice)};
}

void Search::note_varying() {
    varies_ = true;
    tell_(
        "Its output differs from run to run, so the replies cannot be compared. Check them below.");
}

void Search::consider_preload(Advice& advice) {
    constexpr Duration worth_saving = 20ms;
    if (load_time_ < worth_saving) return tell_("It starts too quickly for --preload to help.");
    const FlagList flags = advice.flags + FlagList{{"preload", "true"}};
    const auto forks = call_new_workers(subject_, flags, longest_);
    if (!forks) {
        const std::string& error = forks.problem().message;
        const std::size_t cause = error.find("the template ");
        return tell_("--preload does not work: " +
                     error.substr(cause == std::string::npos ? 0 : cause) + ".");
    }
    if (varies_ && !forks->replies_differ) {
        return tell_(
            "--preload may not be safe: its forks all gave the same reply, as if they drew "
            "the same random numbers.");
    }
    const std::string times = fmt::format("a new worker replies in {}, against {} without it",
                                          roughly(forks->quickest), roughly(cold_reply_time_));
    if (cold_reply_time_ - forks->quickest < std::max(worth_saving, forks->quickest / 2)) {
        return tell_("--preload works, but helps little: " + times + ".");
    }
    const Proof proof = prove(flags, advice.replies);
    if (!proof.advice) return tell_("--preload does not work: " + proof.failure + ".");
    tell_("--preload works and helps: " + times + ".");
    advice.flags = flags;
}

}  // namespace procpool::cli
