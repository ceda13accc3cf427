#pragma once

#include "base/time.hpp"
#include "cli/map/job.hpp"
#include "cli/map/journal_file.hpp"
#include "cli/map/output_files.hpp"
#include "cli/map/seen_texts.hpp"

namespace procpool::cli {

// The outcomes of this run and of earlier ones. All methods throw Fatal.
class Journal : Pinned {
public:
    // If map is killed, it loses at most the outcomes of this much time.
    static constexpr Duration commit_interval = 250ms;

    // `textual` replies are stored as text, so that they are easy to query.
    Journal(const std::string& path, const std::string& identity, bool textual);

    // Gives the job its `repeat`. It must see every line, in order.
    void number(Job& job);
    // Gives the job its `digest`, and its reply if an earlier run has one; or if asked, its error.
    bool recall(Job& job, bool failures_too);
    void record(const Job& job);
    // The text of another line, if the job's output would replace that line's reply.
    std::optional<std::string> owner_of_output(const Job& job, const OutputFiles& outputs);

    // How long until what was recorded should be committed.
    [[nodiscard]] Duration until_due() const;
    void commit();

    [[nodiscard]] bool includes(const std::string& path) const { return file_.includes(path); }

private:
    void begin();
    void index_outputs(const OutputFiles& outputs);

    JournalFile file_;
    bool textual_;
    SeenTexts seen_;
    sqlite::Statement select_;
    sqlite::Statement insert_;
    sqlite::Statement update_;
    std::optional<sqlite::Statement> rivals_;
    bool in_transaction_ = false;
    Clock::time_point last_commit_{};
};

}  // namespace procpool::cli
