#include "cli/map/plan.hpp"

#include <sysexits.h>

#include "base/units.hpp"
#include "cli/map/output_files.hpp"

namespace procpool::cli {
namespace {

constexpr std::size_t most_retries = 1000;
constexpr std::size_t most_failures = 1'000'000'000'000;

template <class T> T of_flag(const std::string& flag, Result<T> result) {
    if (!result) throw Fatal(EX_USAGE, result.problem().within(flag).message);
    return *result;
}

Halt parse_halt(std::string_view text) {
    if (!text.ends_with('%')) return {of_flag("--halt", parse_count(text, 1, most_failures))};
    text.remove_suffix(1);
    return {Halt::least_for_a_share, of_flag("--halt", parse_count(text, 1, 100))};
}

}  // namespace

Plan::Plan(const Arguments& arguments)
    : separator(arguments.has("null") ? '\0' : '\n'),
      raw(arguments.has("raw")),
      json(arguments.has("json")),
      unordered(arguments.has("unordered")),
      files(arguments.has("files")),
      output(arguments.value("output")),
      journal(arguments.value("journal")),
      skip_failed(arguments.has("skip-failed")) {
    if (output) of_flag("--output", OutputFiles::check(*output));
    if (journal && journal->empty()) throw Fatal(EX_USAGE, "--journal needs the name of a file");
    if (skip_failed && !journal) {
        throw Fatal(EX_USAGE, "--skip-failed needs the --journal of the run in which they failed");
    }
    if (const auto text = arguments.value("retries")) {
        retries = of_flag("--retries", parse_count(*text, 0, most_retries));
    }
    if (const auto text = arguments.value("halt")) halt = parse_halt(*text);
}

}  // namespace procpool::cli
