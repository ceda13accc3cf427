#pragma once

#include <optional>
#include <string_view>
#include <vector>

// What has to be read from a TOML file's text, since the parser does not keep it or survive it.
namespace procpool::config {

constexpr std::size_t most_key_parts = 16;

// The line of the first key with more than `most_key_parts`. toml++ recurses on each part.
std::optional<std::size_t> find_deep_key(std::string_view text);

// Finds text by the parser's positions: lines and characters, each counted from 1.
class TextIndex {
public:
    // The text must outlive this.
    explicit TextIndex(std::string_view text);

    [[nodiscard]] std::string_view from(std::size_t line, std::size_t column) const;

private:
    std::string_view text_;
    std::vector<std::size_t> characters_;  // The offset of each.
    std::vector<std::size_t> lines_{0};    // The number of the first character of each.
};

}  // namespace procpool::config
