#include "cli/map/edits.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "base/languages.hpp"
#include "cli/output.hpp"

namespace procpool::cli {

void warn_of_edits(const config::PoolSettings& pool, const std::string& journal) {
    namespace fs = std::filesystem;
    std::error_code ignored;
    if (!fs::exists(journal, ignored)) return;
    const auto written = std::max(fs::last_write_time(journal, ignored),
                                  fs::last_write_time(journal + "-wal", ignored));
    for (const std::string& word : pool.command) {
        // Only code counts. Other arguments may name files that the program itself writes.
        const bool is_code =
            (word == pool.command.front() && contains(word, "/")) || language_of(word) != nullptr;
        if (!is_code || fs::last_write_time(fs::path(pool.cwd) / word, ignored) <= written)
            continue;
        return complain(
            fmt::format("warning: {} has changed since the last run, but the replies in {} "
                        "still count; to redo them, delete that file",
                        printable(word), printable(journal)));
    }
}

}  // namespace procpool::cli
