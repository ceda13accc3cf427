#include <algorithm>

#include "cli/output.hpp"
#include "cli/settings_flags.hpp"
#include "cli/try/report.hpp"
#include "cli/try/search.hpp"
#include "io/signals.hpp"

namespace procpool::cli {
namespace {

constexpr std::size_t most_samples = 100;

Subject read_subject(const Arguments& arguments) {
    if (arguments.operands.empty() || arguments.tail.empty()) {
        throw Fatal(EX_USAGE,
                    "give some requests and then the program, as in "
                    "`procpool try helo wrld -- hunspell`");
    }
    Subject subject{.command = arguments.tail,
                    .given = arguments.flags,
                    .samples = {},
                    .from_files = arguments.has("files")};
    std::erase_if(subject.given, [](const auto& flag) { return !config::find_setting(flag.name); });
    if (arguments.has("ok-status")) subject.given = FlagList{{"framing", "eof"}} + subject.given;
    if (arguments.operands.size() > most_samples) throw Fatal(EX_USAGE, "give at most 100 samples");
    const config::Settings settings = subject.settings();
    print_warnings(settings);
    const std::size_t largest = settings.pools[0].framing.max_request;
    for (const std::string& operand : arguments.operands) {
        std::string sample =
            subject.from_files ? require(read_file(operand, largest), EX_USAGE) : operand;
        if (chomp(sample).empty())
            throw Fatal(EX_USAGE, "the sample " + quote(operand) + " is empty");
        if (sample.size() > largest)
            throw Fatal(EX_USAGE, quote(operand) + " is over --max-request");
        if (std::ranges::count(subject.samples, sample) == 0)
            subject.samples.push_back(std::move(sample));
    }
    return subject;
}

int try_program(const Arguments& arguments) {
    Subject subject = read_subject(arguments);
    const bool json = arguments.has("json");
    io::take_charge_of_signals();
    complain("running the program several times; it gets each sample more than once");

    Texts findings;
    subject.tell = [&](const std::string& finding) {
        // The search may come to one finding twice.
        if (std::ranges::count(findings, finding) > 0) return;
        findings.push_back(finding);
        if (!json) print(as_finding(finding));
    };
    const Result<Advice> advice = find_settings(subject);
    if (json) print(outcome_as_json(subject, findings, advice) + "\n");
    if (!advice) throw Fatal(EX_SOFTWARE, advice.problem().message);
    if (!json) print(advice_as_text(subject, *advice));
    return EX_OK;
}

}  // namespace

Command try_command() {
    std::vector<Option> options{
        {"json", "", "Print one JSON object"},
        {"files", "", "Each sample names a file, whose bytes are the request"}};
    add_settings(options, [](const config::Setting& setting) { return setting.scope.in_try; });
    return {.name = "try",
            .summary = "Find the settings that a program needs, by running it on samples",
            .options = std::move(options),
            .operand = "SAMPLE...",
            .tail = "PROGRAM [ARGUMENT...]",
            .run = try_program};
}

}  // namespace procpool::cli
