#include "cli/try/session.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"

namespace procpool::cli {
namespace {

// A program that never exits may go on answering the end of its input, which is of no interest.
std::string_view output_of(const Run& run) {
    return {run.output.data(), run.exited ? run.output.size() : run.printed_early};
}

// By the banner's number of lines, since it may hold a pid or a time.
std::string_view without_banner(std::string_view output, std::string_view banner) {
    for (std::size_t end = 0; (end = banner.find('\n')) != std::string_view::npos;) {
        banner.remove_prefix(end + 1);
        output.remove_prefix(first_line_with_end(output).size());
    }
    return output.substr(std::min(output.size(), banner.size()));
}

// A program is a loop if it answers while its input is open, and then prints only a farewell: text
// that it also prints when it has had no request.
std::optional<Session> as_session(const Subject& subject, const FlagList& flags, const Run& run,
                                  const Run& idle) {
    const std::string_view farewell = output_of(run).substr(run.printed_early);
    std::string_view banner = output_of(idle);
    if (run.cut_short || !banner.ends_with(farewell)) return std::nullopt;
    banner.remove_suffix(farewell.size());
    // This output lacks part of that banner. Unless the banner varies, that part is not banner at
    // all, but what the program says when it has had no input.
    if (!run.output.starts_with(banner) && idle.exited &&
        run_alone(subject.pool(), {}).output == idle.output) {
        banner = {banner.begin(), std::ranges::mismatch(banner, run.output).in1};
        banner = banner.substr(0, banner.rfind('\n') + 1);
    }
    Session session{flags, std::string(banner), std::string(farewell)};
    session.answers = session.outputs_of({run})[0];
    return session.answers.empty() ? std::nullopt : std::optional(session);
}

}  // namespace

void Session::note_late_banner(const Run& first) {
    const std::string alone = outputs_of({first})[0];
    for (std::string late; late != alone;) {
        const std::string reply = alone.substr(late.size());
        if (without_banner(answers, late).starts_with(reply + reply)) {
            banner += late;
            banner_is_late = !late.empty();
            return;
        }
        late += first_line_with_end(reply);
    }
}

Texts Session::outputs_of(const Runs& runs) const {
    Texts outputs;
    for (const Run& run : runs) {
        std::string_view output = without_banner(output_of(run), banner);
        if (output.ends_with(farewell)) output.remove_suffix(farewell.size());
        outputs.emplace_back(output);
    }
    return outputs;
}

std::optional<Session> find_session(const Subject& subject, const Run& idle, Pace pace) {
    const config::PoolSettings pool = subject.pool();
    Texts requests = subject.requests(pool);
    requests.insert(requests.begin(), std::string(requests[0]));
    const Run piped = run_alone(pool, requests, pace);
    if (piped.cut_short) {
        subject.tell("It does not wait for the next request: it " + piped.ending + ".");
        return std::nullopt;
    }
    if (auto session = as_session(subject, {}, piped, idle)) return session;

    const FlagList pty{{"pty", "true"}};
    const Run on_terminal = run_alone(subject.pool(pty), requests, pace);
    auto session = as_session(subject, pty, on_terminal, idle);
    if (!session) {
        subject.tell("It holds output back until its input ends, on a pipe and on a terminal.");
        return std::nullopt;
    }
    subject.tell("It buffers its output on a pipe, but not on a terminal.");
    if (piped.output.starts_with(output_of(on_terminal))) return session;
    const bool styled = contains(on_terminal.output, "\x1b") && !contains(piped.output, "\x1b");
    // The terminal is not to blame if the output differs from run to run.
    if (!styled && run_alone(pool, requests, pace).output != piped.output) return session;
    subject.tell(fmt::format(
        "But on a terminal {}, so --pty would change the replies. If it has a flag {}to "
        "flush each line, add that and try again: its workers could then be used many times.",
        styled ? "it adds colours" : "it prints something else",
        styled ? "to turn colours off, or one " : ""));
    return std::nullopt;
}

}  // namespace procpool::cli
