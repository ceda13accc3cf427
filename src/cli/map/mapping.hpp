#pragma once

#include "cli/input_lines.hpp"
#include "cli/map/dispatcher.hpp"
#include "cli/map/input_files.hpp"
#include "cli/map/interrupts.hpp"
#include "cli/map/journal.hpp"
#include "cli/map/output_files.hpp"
#include "cli/map/pool_log.hpp"
#include "cli/map/printer.hpp"

namespace procpool::cli {

// One run of `map`. It carries each line from stdin, by way of the journal or the pool, to its
// outcome, in bounded memory. Whatever ends it early, running calls finish and are kept.
class Mapping : Pinned {
public:
    // How far the input may run ahead of the first line that is not yet printed.
    static constexpr std::size_t window_lines = 16384;
    static constexpr std::size_t window_bytes = Spool::most_in_memory;

    struct Ending {
        int status = 0;
        bool at_once = false;                   // A second signal came.
        bool reader_left = false;               // The reader of stdout did.
        std::vector<std::string> last_words{};  // For stderr, once nothing else can write there.
    };

    Mapping(const Plan& plan, Route route, PoolLog& log);
    Ending run();

private:
    // Why no more lines are taken just now.
    enum class Intake { needs_input, wants_none, had_its_turn };

    Intake take_lines();
    [[nodiscard]] bool has_room() const;
    [[nodiscard]] bool holds_too_much() const;
    void begin(JobPointer job);
    Outcome prepare(Job& job);
    Outcome assign_output(Job& job);
    void wait(Intake intake);

    void collect();
    void record(const Job& job);
    void conclude(JobPointer job);
    void save(Job& job);
    void commit();

    void look_for_reasons_to_stop();
    void stop(int status, const std::string& message);
    // A Fatal stops the run, and is not passed on.
    template <class Step> bool attempt(Step step);
    [[nodiscard]] bool is_over() const;
    void summarize();

    const Plan& plan_;
    PoolLog& log_;
    std::optional<Journal> journal_;
    std::optional<OutputFiles> outputs_;
    InputLines input_;
    InputFiles files_;
    JobQueue jobs_;
    Dispatcher dispatcher_;
    ProgressBar bar_;
    Printer printer_;
    Interrupts interrupts_;

    ProgressBar::Progress progress_;
    std::size_t recalled_ = 0;
    std::size_t skipped_ = 0;  // Failures of earlier runs, which --halt does not count.
    Clock::time_point began_ = Clock::now();
    std::optional<Ending> ending_;         // Once it is stopping early.
    std::vector<std::string> last_words_;  // Why it stopped, and the summary.
};

}  // namespace procpool::cli
