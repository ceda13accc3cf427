#pragma once

#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "cli/map/job.hpp"

namespace procpool::cli {

// Words the lines that failed, so that a thousand which fail alike do not hide the one that
// differs.
class Failures {
public:
    static constexpr std::size_t most_in_full = 20;  // Later ones get one line each.
    static constexpr std::size_t most_alike = 10;    // Later ones are only counted.
    static constexpr std::size_t most_ways = 1000;   // Failures of later ways are never alike.
    static constexpr std::size_t most_listed = 50;   // Of the ranges in the summary.

    explicit Failures(bool lines_name_files) : lines_name_files_(lines_name_files) {}

    // What to say of it now. Empty if it is only counted.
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
    std::map<std::size_t, std::size_t> ranges_;  // The first and last line of the lowest ones.
    bool some_shared_a_batch_ = false;
};

}  // namespace procpool::cli
