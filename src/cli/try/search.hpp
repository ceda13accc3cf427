#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cli/try/subject.hpp"
#include "cli/try/watch.hpp"

namespace procpool::cli {

// Settings that have been proven on a pool.
struct Advice {
    FlagList flags;                    // To follow the given ones.
    std::vector<std::string> replies;  // One for each sample.
};

// Finds the settings for a program. It prefers workers that serve many requests, on a pipe or else
// on a terminal. Failing that, each request gets a process of its own.
class Search {
public:
    // Gets each finding, as a sentence or two, when it is made.
    using Tell = std::function<void(const std::string&)>;

    Search(const Subject& subject, Tell tell) : subject_(subject), tell_(std::move(tell)) {}

    // A problem says why no settings are safe, and what would be.
    Result<Advice> run();

private:
    using Texts = std::vector<std::string>;

    // search_loop.cpp. No advice means that a process for each request may still do.
    Result<std::optional<Advice>> find_loop();
    Result<LoopRun> watch(const FlagList& flags);
    [[nodiscard]] bool holds_back(const LoopRun& run) const;
    bool terminal_changes_output(const LoopRun& piped, const LoopRun& on_terminal);
    Result<std::optional<Advice>> judge_answers(const FlagList& flags, const LoopRun& run);
    std::optional<Advice> as_loop(const FlagList& flags, const LoopRun& run);
    std::optional<Advice> prove_loop(FlagList flags, const LoopRun& run);
    std::optional<Advice> with_one_use(const FlagList& flags);

    // search_filter.cpp.
    Result<Advice> as_filter();
    Result<Texts> filter_samples(const FlagList& flags);

    // What became of the samples on a pool with these flags.
    struct Proof {
        std::optional<Advice> advice{};
        std::string failure{};
        bool only_differs = false;  // No call got an error.
    };
    Proof prove(const FlagList& flags, const Texts& expected);
    void note_varying();
    void consider_preload(Advice& advice);

    const Subject& subject_;
    Tell tell_;
    Duration patience_ = 400ms;
    Duration load_time_{};
    Duration cold_reply_time_{};  // From a start to the reply to the first sample.
    Duration longest_{};          // The same, for the slowest sample.
    bool varies_ = false;         // The same input gives other output each time.
};

}  // namespace procpool::cli
