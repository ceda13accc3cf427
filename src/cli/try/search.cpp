// The order of the search, and what both kinds of worker need: the proof, and how to start it.

#include "cli/try/search.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/try/proof.hpp"
#include "cli/try/report.hpp"

namespace procpool::cli {
namespace {

// Less time than this, on each call, is no reason for a trick or a risk.
constexpr Duration worth_saving = 20ms;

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
    auto loop = subject_.settings().pools[0].one_shot() ? std::optional<Advice>() : find_loop();
    if (!loop) return loop.problem();
    Result<Advice> advice = *loop ? **loop : as_filter();
    if (!advice) return advice;
    const FlagList start = preload_helps(*advice) ? FlagList{{"preload", "true"}} : FlagList{};
    const auto safer = reuses_ ? without_reuse(*advice, start) : std::nullopt;
    advice->flags = advice->flags + start;
    tell_(fmt::format(
        "A pool of {} workers got {} calls in shuffled order, and gave {}.", proof_workers,
        proof_rounds * subject_.samples.size(),
        varies_ ? "one reply to each" : "to each what the program prints for that sample alone"));
    return safer ? *safer : advice;
}

Search::Proof Search::prove(const Advice& claim) {
    const FlagList& flags = claim.flags;
    const Texts& expected = claim.replies;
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

bool Search::preload_helps(const Advice& advice) {
    const auto no = [this](const std::string& why) {
        tell_(why);
        return false;
    };
    if (load_time_ < worth_saving) {
        may_fork_ = !varies_;
        return no("It starts too quickly for --preload to help much.");
    }
    const FlagList flags = advice.flags + FlagList{{"preload", "true"}};
    const auto forks = call_new_workers(subject_, flags, longest_);
    if (!forks) return no("--preload does not work: " + forks.problem().message + ".");
    if (varies_ && !forks->replies_differ) {
        return no(
            "--preload may not be safe: its forks all gave the same reply, as if they drew "
            "the same random numbers.");
    }
    const std::string times = fmt::format("a new worker replies in {}, against {} without it",
                                          roughly(forks->quickest), roughly(cold_reply_time_));
    if (cold_reply_time_ - forks->quickest < std::max(worth_saving, forks->quickest / 2)) {
        may_fork_ = true;
        return no("--preload works, but helps little: " + times + ".");
    }
    const Proof proof = prove({flags, advice.replies});
    if (!proof.advice) return no("--preload does not work: " + proof.failure + ".");
    tell_("--preload works and helps: " + times + ".");
    return true;
}

std::optional<Advice> Search::without_reuse(const Advice& loop, const FlagList& start) {
    const auto keep = [this](const std::string& why) {
        tell_("Each worker will serve many callers, since " + why +
              ". If a request can set something that lasts, such as a variable, later callers "
              "would see it: add --reset or --max-uses 1.");
        return std::nullopt;
    };
    const auto too_slow = [&](Duration time) {
        return keep(fmt::format("a new one takes {} to reply, against {}", roughly(time),
                                roughly(warm_reply_time_)));
    };
    const Duration affordable = warm_reply_time_ + std::max(worth_saving, warm_reply_time_);
    // Timing it again would only take long.
    if (start.empty() && load_time_ > 1s + affordable) return too_slow(cold_reply_time_);

    Advice claim = with_new_workers(loop);
    claim.flags = claim.flags + start;
    auto timed = call_new_workers(subject_, claim.flags, longest_);
    // The little that a fork saves may be just what is needed.
    if (timed && timed->quickest > affordable && may_fork_) {
        claim.flags.push_back({"preload", "true"});
        if (auto forks = call_new_workers(subject_, claim.flags, longest_)) timed = forks;
    }
    if (timed && timed->quickest > affordable) return too_slow(timed->quickest);
    Proof proof = timed ? prove(claim) : Proof{.failure = "a call got " + timed.problem().message};
    if (!proof.advice) return keep("with a new one for each request, " + proof.failure);
    proof.advice->reuse_flags = loop.flags + start;
    tell_(fmt::format(
        "But a new worker replies in only {}, so each request gets one, and nothing that one "
        "caller sets can reach the next. If no request can set anything, it is quicker to use "
        "each worker many times, with {}.",
        roughly(timed->quickest), flags_as_text(subject_.given + loop.flags + start)));
    return proof.advice;
}

}  // namespace procpool::cli
