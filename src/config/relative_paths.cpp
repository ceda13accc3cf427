#include "config/relative_paths.hpp"

#include <filesystem>

#include "base/languages.hpp"
#include "base/text.hpp"
#include "sandbox/paths.hpp"

namespace procpool::config {
namespace {

// `.` is the worker's own directory, as the setting says.
bool names_something_here(const std::filesystem::path& word) {
    std::error_code ignored;
    return word.is_relative() && std::filesystem::exists(word, ignored) &&
           word.lexically_normal() != ".";
}

// For the words of a script, or the FILE of --config=FILE.
std::optional<Mistake> keep_paths_within(std::string& argument, OwnDirectory& own) {
    const std::string typed = std::exchange(argument, {});
    std::size_t copied = 0;
    for (const std::string_view word : sandbox::words_in(typed)) {
        if (!names_something_here(word)) continue;
        const std::string first = *std::filesystem::path(word).lexically_normal().begin();
        if (first != "..") own.links.insert(first);
        if (first != ".." || word == "..") continue;
        // No link can have that name, and we cannot know how the argument quotes its words.
        if (own.origin.find_first_of(" \t\n'\"\\$`&|;<>()*?[]{}#,") != std::string::npos) {
            return Mistake{"command", "each worker starts in its own directory, from which " +
                                          quote(word) +
                                          " leads elsewhere; write that path in full"};
        }
        const auto at = static_cast<std::size_t>(word.data() - typed.data());
        argument += typed.substr(copied, at - copied) + own.origin + "/";
        copied = at;
    }
    argument += typed.substr(copied);
    return std::nullopt;
}

}  // namespace

std::optional<Mistake> keep_relative_paths(PoolSettings& pool) {
    if (!pool.own_directory) return std::nullopt;
    OwnDirectory& own = *pool.own_directory;
    own.origin = sandbox::absolute_name(".");
    own.command = pool.command;
    for (std::string& word : own.command) {
        const bool is_path = contains(word, "/") || language_of(word) != nullptr;
        if (is_path && names_something_here(word)) {
            word = std::filesystem::path(own.origin) / word;
        } else if (pool.function) {
            continue;  // The runner's other arguments are not names of files.
        } else if (auto mistake = keep_paths_within(word, own)) {
            return mistake;
        }
    }
    return std::nullopt;
}

}  // namespace procpool::config
