#pragma once

#include <string>

#include "base/result.hpp"
#include "base/text.hpp"
#include "cli/map/job.hpp"
#include "cli/map/seen_texts.hpp"

namespace procpool::cli {

// The files of --output.
class OutputFiles {
public:
    // Refuses a placeholder that it does not know.
    static Outcome check(std::string_view pattern);
    explicit OutputFiles(std::string pattern) : pattern_(std::move(pattern)) {}

    [[nodiscard]] std::string path_for(std::size_t line, std::string_view text) const;
    // Whether an output's path depends only on the line's text, and not on its number.
    [[nodiscard]] bool go_by_text() const { return !contains(pattern_, "%{line}"); }
    // Gives the job its `output`, unless that is its input or belongs to an earlier line.
    Outcome assign(Job& job);

private:
    std::string pattern_;
    SeenTexts assigned_;
};

// The path with the links and dots of its folder resolved, so that one file has one name.
std::string plain_path(const std::string& path);

bool file_holds(const std::string& path, std::string_view bytes);

// The file appears whole or not at all, and its folders are made. If it has these bytes already, it
// is left alone. Returns 0, or the system's error.
int write_whole_file(const std::string& path, std::string_view bytes);

}  // namespace procpool::cli
