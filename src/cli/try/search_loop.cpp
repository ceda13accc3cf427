// Settings for a worker that stays, and serves one request after another.

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/try/reply_end.hpp"
#include "cli/try/report.hpp"
#include "cli/try/search.hpp"

namespace procpool::cli {
namespace {

// The first sample is sent twice, so the output for each sample begins with the second.
std::vector<std::string> outputs_of_samples(const LoopRun& run) {
    return {run.outputs.begin() + 1, run.outputs.end()};
}

// What it prints only with its first reply: from a buffer, or because it loads at that request.
bool greets_first_request(const LoopRun& run) {
    return run.outputs[0].ends_with("\n" + run.outputs[1]);
}

// By lines, since a banner may hold a pid or a time.
std::string_view without_banner(std::string_view output, std::string_view banner) {
    for (std::size_t end = 0; (end = banner.find('\n')) != std::string_view::npos;) {
        banner.remove_prefix(end + 1);
        output.remove_prefix(first_line_with_end(output).size());
    }
    return output.substr(std::min(output.size(), banner.size()));
}

// What a new process prints for each sample, on a pipe, between its banner and its farewell.
std::vector<std::string> run_each_alone(const Subject& subject, const LoopRun& run,
                                        Duration patience) {
    const config::PoolSettings pool = subject.settings().pools[0];
    std::string banner = run.banner;
    if (greets_first_request(run)) {
        banner += run.outputs[0].substr(0, run.outputs[0].size() - run.outputs[1].size());
    }
    const LoneRun idle = watch_alone(pool, std::nullopt, patience);
    const std::string_view farewell = without_banner(idle.output, run.banner);
    std::vector<std::string> outputs;
    for (const std::string& request : subject.requests(pool)) {
        const LoneRun alone = watch_alone(pool, request, patience);
        std::string_view output = without_banner(alone.output, banner);
        const std::string& in_loop = run.outputs[outputs.size() + 1];
        // One that ignores the end of its input may go on answering it.
        if (!alone.ended && output.starts_with(in_loop)) output = in_loop;
        if (output != in_loop && output.ends_with(farewell)) output.remove_suffix(farewell.size());
        outputs.emplace_back(output);
    }
    return outputs;
}

}  // namespace

Result<std::optional<Advice>> Search::find_loop() {
    const std::optional<Advice> none;
    const auto piped = watch({});
    if (!piped) return piped.problem();
    load_time_ = piped->load_time;
    tell_(fmt::format("It loads in {}{}.", roughly(load_time_),
                      piped->banner.empty()
                          ? ""
                          : ", and prints " + quote(chomp(piped->banner)) + " first, as a banner"));
    if (!piped->exit.empty()) {
        tell_("It does not wait for the next request: it " + piped->exit + ".");
        return none;
    }
    if (!holds_back(*piped)) return judge_answers({}, *piped);

    const FlagList pty{{"pty", "true"}};
    const auto on_terminal = watch(pty);
    if (!on_terminal || !on_terminal->exit.empty() || holds_back(*on_terminal)) {
        tell_("It holds its output back until its input ends, on a pipe and on a terminal.");
        return none;
    }
    tell_("It buffers its output on a pipe, but not on a terminal.");
    if (terminal_changes_output(*piped, *on_terminal)) return none;
    return judge_answers(pty, *on_terminal);
}

Result<std::optional<Advice>> Search::judge_answers(const FlagList& flags, const LoopRun& run) {
    const auto silent = std::ranges::find(run.outputs, "") - run.outputs.begin();
    if (silent == std::ssize(run.outputs)) return as_loop(flags, run);
    if (silent == 1) {
        tell_("It remembers earlier requests: it prints nothing for one that is repeated.");
        return std::optional<Advice>();
    }
    return Problem{fmt::format("it prints nothing for {}{}{}",
                               quote(subject_.samples[silent == 0 ? 0 : silent - 1]), how_to_mark,
                               run.said)};
}

Result<LoopRun> Search::watch(const FlagList& flags) {
    const config::PoolSettings pool = subject_.settings(flags).pools[0];
    Texts requests = subject_.requests(pool);
    requests.insert(requests.begin(), Texts::value_type(requests[0]));
    auto run = watch_loop(pool, requests, patience_);
    // An event loop may have been waiting for a timer or the network. The time that a reply takes
    // shows when it has nothing else to wait for.
    Duration needed{};
    for (std::size_t i = 1; run && run->maybe_hurried && i < requests.size(); ++i) {
        const auto alone = watch_filter(pool, requests[i]);
        if (!alone || alone->status != 0) break;
        needed = std::max(needed, alone->reply_time);
    }
    if (needed > patience_ / 2) {
        patience_ += 2 * needed;
        run = watch_loop(pool, requests, patience_);
    }
    if (!run) return run;
    cold_reply_time_ = run->first_reply_time;
    warm_reply_time_ = run->second_reply_time;
    longest_ = std::max(longest_, run->load_time + run->slowest);
    return run;
}

bool Search::holds_back(const LoopRun& run) const {
    const auto silences = std::ranges::count(run.outputs, "");
    if (silences == std::ssize(run.outputs)) return true;
    if (silences == 0 || run.last_output.empty()) return false;
    // Its last output is no reply if it prints the same with no input.
    config::PoolSettings pool = subject_.settings().pools[0];
    pool.framing = {.kind = protocol::Framing::Kind::eof, .max_reply = pool.framing.max_reply};
    const auto idle = watch_filter(pool, "");
    return !idle || idle->status != 0 || !idle->output.ends_with(run.last_output);
}

bool Search::terminal_changes_output(const LoopRun& piped, const LoopRun& on_terminal) {
    if (piped.all_output.starts_with(on_terminal.all_output)) return false;
    const bool styled =
        contains(on_terminal.all_output, "\x1b") && !contains(piped.all_output, "\x1b");
    if (const auto again = styled ? piped : watch({});
        again && again->all_output != piped.all_output) {
        note_varying();
        return false;
    }
    tell_(fmt::format(
        "But on a terminal {}, so --pty would change the replies. If it has a flag {}to "
        "flush each line, add that and try again: its workers could then be used many times.",
        styled ? "it adds colours" : "it prints something else",
        styled ? "to turn colours off, or one " : ""));
    return true;
}

std::optional<Advice> Search::as_loop(const FlagList& flags, const LoopRun& run) {
    if (subject_.settings().pools[0].framing.marked()) return prove_loop(flags, run);
    const std::vector<ReplyEnd> ends = find_reply_ends(subject_.samples, outputs_of_samples(run));
    for (const ReplyEnd& end : ends) {
        tell_(fmt::format("Each reply {}. {}", end.description, end.caveat));
        if (auto advice = prove_loop(flags + end.flags, run)) return advice;
    }
    if (!ends.empty()) return std::nullopt;
    tell_(subject_.samples.size() == 1
              ? "It answers at once, but one sample cannot show where a reply ends. With more, a "
                "quicker way may be found."
              : "It answers at once, but nothing shows where a reply ends. If it can be made to "
                "print a marker, give --suffix and --until, and try again: its workers could then "
                "be used many times.");
    return std::nullopt;
}

std::optional<Advice> Search::prove_loop(FlagList flags, const LoopRun& run) {
    const config::PoolSettings given = subject_.settings().pools[0];
    const Texts requests = subject_.requests(given);
    const auto has_lines = [](const std::string& request) { return contains(request, "\n"); };
    if (given.framing.suffix.empty() && std::ranges::any_of(requests, has_lines)) {
        flags.push_back({"suffix", R"(\n)"});
    }
    const protocol::Framing framing = subject_.settings(flags).pools[0].framing;
    if (own_outputs_.empty()) own_outputs_ = run_each_alone(subject_, run, patience_);
    const auto replies = as_replies(framing, own_outputs_);
    if (!replies) {
        const auto odd = std::ranges::find_if(own_outputs_, [&](const std::string& output) {
            return !as_replies(framing, {output});
        });
        tell_("What it prints for a sample alone does not end in that way: " + quote(*odd) + ".");
        return std::nullopt;
    }
    if (run.banner_is_late || greets_first_request(run)) {
        tell_(
            "Its banner comes after its first read. To get past that, each worker is sent the "
            "first sample as a --probe when it starts.");
        flags.push_back({"probe", fold(requests[0])});
        if (!framing.marked())
            flags.push_back({"probe-reply", "^" + as_regex((*replies)[0]) + "$"});
    }

    Advice claim{flags, *replies};
    Proof proof = prove(claim);
    // Each error about a loop that cannot be seen names that way out.
    if (!proof.advice && !proof.only_differs && contains(proof.failure, "--trust-replies")) {
        tell_(
            "A pool cannot see when it has finished a reply, so it needs --trust-replies. That "
            "takes on trust that it writes exactly one reply to every request, and nothing else on "
            "stdout: after one stray line, later callers would get each other's replies.");
        flags.push_back({"trust-replies", "true"});
        claim.flags = flags;
        proof = prove(claim);
    }
    if (proof.only_differs && run_each_alone(subject_, run, patience_) == own_outputs_) {
        tell_("It remembers earlier requests: on a pool, " + proof.failure + ".");
        proof = prove(with_new_workers(claim));
        tell_(proof.advice ? "So each request gets a new worker. To let one caller build on its "
                             "own requests, use each worker many times with " +
                                 flags_as_text(subject_.given + flags) +
                                 ", and hold one with `procpool attach`."
                           : "Even with a new worker for each, " + proof.failure + ".");
        return proof.advice;
    }
    if (proof.only_differs) {
        note_varying();
        proof = prove(claim);
    }
    if (!proof.advice) tell_("But on a pool, " + proof.failure + ".");
    reuses_ = proof.advice.has_value();
    return proof.advice;
}

}  // namespace procpool::cli
