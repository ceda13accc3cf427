#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cli/try/subject.hpp"
#include "cli/try/watch.hpp"

namespace procpool::cli {

// Settings, and the replies that they give.
struct Advice {
    FlagList flags;                    // To follow the given ones.
    std::vector<std::string> replies;  // One for each sample.
    // Where `flags` give each request a new worker only to be safe: those that would not.
    std::optional<FlagList> reuse_flags{};
};

// Finds the settings for a program, and proves them against what the program prints when it is run
// for one sample alone. No sample can show that a worker forgets each request, so each request gets
// a new one unless that is costly.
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

    // search_filter.cpp.
    Result<Advice> as_filter();
    Result<Advice> filter_samples(const FlagList& flags);
    Advice with_new_workers(const Advice& loop);

    // What became of the samples on a pool with these flags.
    struct Proof {
        std::optional<Advice> advice{};
        std::string failure{};
        bool only_differs = false;  // No call got an error.
    };
    Proof prove(const Advice& claim);
    void note_varying();
    bool preload_helps(const Advice& advice);
    std::optional<Advice> without_reuse(const Advice& loop, const FlagList& start);

    const Subject& subject_;
    Tell tell_;
    Duration patience_ = 400ms;
    Duration load_time_{};
    Duration cold_reply_time_{};  // From a start to the reply to the first sample.
    Duration warm_reply_time_{};  // Of a loop that gets that sample again.
    Duration longest_{};          // From a start to the reply to the slowest sample.
    bool varies_ = false;         // The same input gives other output each time.
    bool reuses_ = false;         // The advice so far has a worker serve many requests.
    bool may_fork_ = false;       // Nothing speaks against --preload, though it may not help.
    Texts own_outputs_;           // Of a loop that gets each sample alone.
};

}  // namespace procpool::cli
