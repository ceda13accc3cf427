#include "cli/map/failures.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.hpp"
#include "cli/wording.hpp"

namespace procpool::cli {
namespace {

// The lowest ranges are kept, and far more than are listed: lines that end out of order leave gaps,
// which close later.
constexpr std::size_t most_ranges = 4096;

// Failures are alike if they differ only in numbers, such as a pid or a row's.
std::size_t hash_of_words(std::string text) {
    std::erase_if(text, [](char c) { return c >= '0' && c <= '9'; });
    return std::hash<std::string>()(text);
}

std::string in_one_line(const Error& error) {
    const std::string_view said = chomp(error.worker_stderr());
    return fmt::format("{} {}{}", name(error.code()), error.summary(),
                       labelled("stderr", said.substr(said.rfind('\n') + 1)));
}

}  // namespace

std::string Failures::add(const Job& job) {
    ++count_;
    list(job.line);
    if (lines_name_files_ && !job.text.empty() && files_.size() < most_listed) {
        files_.push_back(shell_quote(printable(first_bytes(job.text, 4096))));
    }
    const std::optional<Error>& error = job.call_error;
    if (error && error->cause() == Cause::batch && job.retries == 0) some_shared_a_batch_ = true;
    std::string text = error ? in_lines(*error) : job.error;
    std::size_t alike = 1;
    if (const auto key = hash_of_words(text); ways_.size() < most_ways || ways_.contains(key)) {
        alike = ++ways_.try_emplace(key, Way{.first_line = job.line}).first->second.count;
    }
    if (alike > most_alike) return {};
    if (error && (alike > 1 || ++in_full_ > most_in_full)) text = in_one_line(*error);
    const std::string file = lines_name_files_ ? printable(first_bytes(job.text, 4096)) + ": " : "";
    return fmt::format("line {}: {}{}", job.line, file, text);
}

void Failures::list(std::size_t line) {
    const auto next = ranges_.extract(line + 1);
    const std::size_t last = next ? next.mapped() : line;
    const auto after = ranges_.upper_bound(line);
    if (after != ranges_.begin() && std::prev(after)->second + 1 == line) {
        std::prev(after)->second = last;
    } else {
        ranges_.emplace(line, last);
    }
    if (ranges_.size() > most_ranges) ranges_.erase(std::prev(ranges_.end()));
}

std::vector<std::string> Failures::summary() const {
    if (count_ == 0) return {};
    std::map<std::size_t, std::size_t> untold;
    for (const auto& [key, way] : ways_) {
        if (way.count > most_alike) untold.emplace(way.first_line, way.count - most_alike);
    }
    std::vector<std::string> lines;
    lines.reserve(untold.size() + 2);
    for (const auto& [first_line, count] : untold) {
        lines.push_back(fmt::format("{} more failed like line {}", count, first_line));
    }
    if (some_shared_a_batch_) {
        lines.emplace_back("some may have failed only for another in their batch; give --retries");
    }
    std::string listed;
    std::size_t rest = count_;
    std::size_t shown = 0;
    for (const auto& [first, last] : ranges_) {
        if (++shown > most_listed) break;
        listed += fmt::format("{} {}", listed.empty() ? "" : ",", first);
        if (last > first) listed += fmt::format("-{}", last);
        rest -= last - first + 1;
    }
    lines.push_back("failed lines:" + listed + (rest > 0 ? fmt::format(" and {} more", rest) : ""));
    if (files_.empty()) return lines;
    rest = count_ - files_.size();
    lines.push_back(fmt::format("failed files: {}{}", fmt::join(files_, " "),
                                rest > 0 ? fmt::format(" and {} more", rest) : ""));
    return lines;
}

}  // namespace procpool::cli
