#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "procpool/error.hpp"

namespace procpool::cli {

using Clock = std::chrono::steady_clock;

// One line of the input, on its way to a reply or an error. It has one owner at a time.
struct Job {
    std::size_t line = 0;
    std::size_t input_bytes = 0;  // With its line end.
    std::string text{};
    std::optional<std::string> content{};  // Of the file that the text names.
    std::string output{};                  // The file for its reply.

    // The journal finds a job by its text, by which repeat of that text it is, and by a digest.
    std::int64_t repeat = 0;
    std::string digest{};

    std::size_t retries = 0;
    // Set when a batch that held this job has failed: the most jobs that may be in flight while
    // this one is, itself included. 0 for no limit.
    std::size_t batch_limit = 0;
    std::optional<Clock::time_point> too_large_since{};

    std::string reply{};
    std::string error{};
    std::optional<Error> call_error{};  // The same error with its fields, if a call failed.

    [[nodiscard]] const std::string& request() const { return content ? *content : text; }
    [[nodiscard]] bool failed() const { return !error.empty(); }
};

using JobPointer = std::unique_ptr<Job>;

}  // namespace procpool::cli
