#pragma once

#include <algorithm>
#include <array>
#include <string_view>

namespace procpool {

struct Language {
    std::string_view extension;
    std::string_view interpreter;
    std::string_view runner{};  // In embedded/runners. Empty if --function does not take it.
};

// The scripts that procpool knows by their names.
inline constexpr auto languages = std::to_array<Language>({{".py", "python3", "runner.py"},
                                                           {".js", "node", "runner.mjs"},
                                                           {".mjs", "node", "runner.mjs"},
                                                           {".cjs", "node", "runner.mjs"},
                                                           {".rb", "ruby", "runner.rb"},
                                                           {".R", "Rscript", "runner.R"},
                                                           {".r", "Rscript", "runner.R"},
                                                           {".pl", "perl"},
                                                           {".php", "php"},
                                                           {".sh", "sh"}});

// Null if the file has no known extension.
inline const Language* language_of(std::string_view file) {
    const auto* found = std::ranges::find_if(
        languages, [&](const Language& each) { return file.ends_with(each.extension); });
    return found == languages.end() ? nullptr : found;
}

}  // namespace procpool
