#include "cli/try/search.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/units.hpp"
#include "cli/try/report.hpp"

namespace procpool::cli {
namespace {

// Less time than this, on each call, is no reason for a trick or a risk.
constexpr Duration worth_saving = 20ms;

// How long a call takes that must wait for its worker to start.
Result<Duration> time_new_worker(const Subject& subject, const Advice& advice) {
    const auto timed = time_calls(subject, advice.with({{"max-uses", "1"}, {"exit-timeout", "0"}}));
    if (!timed) return timed.problem();
    if (advice.varies && !timed->replies_differ && has_flag(advice.flags, "preload")) {
        return Problem{"its forks all gave one reply, as if they drew the same random numbers"};
    }
    return timed->quickest;
}

enum class Preload { helps, helps_little, fails };

const FlagList preload_flag{{"preload", "true"}};

Preload try_preload(const Subject& subject, const Advice& advice) {
    if (advice.timing.load < worth_saving) return Preload::helps_little;
    const Advice forked = advice.with(preload_flag);
    const auto time = time_new_worker(subject, forked);
    if (time && advice.timing.first - *time < std::max(worth_saving, *time / 2)) {
        return Preload::helps_little;
    }
    const Proof proof = time ? prove(subject, forked) : Proof{.failure = time.problem().message};
    if (!proof.advice) {
        subject.tell("--preload does not work: " + proof.failure + ".");
        return Preload::fails;
    }
    subject.tell(fmt::format("With --preload, a new worker replies in {}, against {}.",
                             roughly(*time), roughly(advice.timing.first)));
    return Preload::helps;
}

// No sample can show that a worker forgets each request. So each request gets a new worker, unless
// that is costly. A problem says why workers must be used again.
Result<Advice> avoid_reuse(const Subject& subject, const Advice& loop, Preload preload) {
    const auto warm = time_calls(subject, loop);
    if (!warm) return warm.problem();
    const Duration affordable = warm->quickest + std::max(worth_saving, warm->quickest);
    const auto too_slow = [&](Duration time) {
        return Problem{fmt::format("a new one takes {} to reply, against {}", roughly(time),
                                   roughly(warm->quickest))};
    };
    const FlagList start = preload == Preload::helps ? preload_flag : FlagList{};
    // Timing so slow a start again would only take long.
    if (start.empty() && loop.timing.load > 1s + affordable) return too_slow(loop.timing.first);

    Advice fresh = with_new_workers(subject, loop).with(start);
    auto time = time_new_worker(subject, fresh);
    if (time && *time > affordable && preload == Preload::helps_little) {
        // The little that a fork saves may be just what is needed.
        fresh = fresh.with(preload_flag);
        if (const auto forked = time_new_worker(subject, fresh)) time = forked;
    }
    if (time && *time > affordable) return too_slow(*time);
    Proof proof = time ? prove(subject, fresh) : Proof{.failure = time.problem().message};
    if (!proof.advice) return Problem{"with a new one for each request, " + proof.failure};
    proof.advice->reuse_flags = loop.flags + start;
    subject.tell(fmt::format(
        "A new worker replies in only {}, so each request gets one, and nothing that one caller "
        "sets can reach the next. If no request can set anything, it is quicker to use each worker "
        "many times, with {}.",
        roughly(*time), flags_as_text(subject.given + loop.flags + start)));
    return *proof.advice;
}

}  // namespace

Result<Advice> find_settings(const Subject& subject) {
    const auto loop = subject.pool().one_shot() ? std::optional<Advice>() : find_loop(subject);
    if (!loop) return loop.problem();
    const Result<Advice> found = *loop ? **loop : find_filter(subject);
    if (!found) return found.problem();
    subject.tell(found->varies
                     ? "Its output differs from run to run, so the replies cannot be compared. "
                       "Check them below."
                     : "On a pool, each reply was what the program prints for that sample alone.");

    const Preload preload = try_preload(subject, *found);
    const Advice advice = preload == Preload::helps ? found->with(preload_flag) : *found;
    if (subject.pool(advice.flags).one_shot() || has_flag(advice.flags, "max-uses")) return advice;
    auto safer = avoid_reuse(subject, *found, preload);
    if (safer) return safer;
    subject.tell("Each worker will serve many callers, since " + safer.problem().message +
                 ". If a request can set something that lasts, such as a variable, later callers "
                 "would see it: add --reset or --max-uses 1.");
    return advice;
}

}  // namespace procpool::cli
