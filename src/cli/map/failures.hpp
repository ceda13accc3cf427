#pragma once

#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "cli/map/job.hpp"

namespace procpool::cli {

// Makes the messages for lines that failed. It folds failures that are alike, so that a thousand
// of them do not hide the one that differs.
class Failures {
public:
    static constexpr std::size_t most_in_full = 20;  // Later ones get one line each.
    static constexpr std::size_t most_alike = 10;    // Later ones are only counted.
    static constexpr std::size_t most_ways = 1000;   // Further kinds of failure are not folded.
    static constexpr std::size_t most_listed =
        50;  // Of the ranges in the summary, and of its files.

    explicit Failures(bool lines_name_files) : lines_name_files_(lines_name_files) {}

    // The message for this failure. Empty if the failure is only counted.
    std::string add(const Job& job);
    [[nodiscard]] std::vector<std::string> summary() const;

private:
    struct Way {
        std::size_t first_line = 0;
        std::size_t count = 0;
    };

    void list(std::size_t line);

    bool lines_name_files_;
    std::size_t count_ = 0;
    std::size_t in_full_ = 0;
    std::unordered_map<std::size_t, Way> ways_;  // By the hash of their words.
    std::map<std::size_t, std::size_t> ranges_;  // Of failed lines: from the first to the last.
    std::vector<std::string> files_;             // The first that failed.
    bool some_shared_a_batch_ = false;
};

}  // namespace procpool::cli
