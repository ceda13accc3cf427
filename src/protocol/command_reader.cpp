#include "protocol/command_reader.hpp"

#include <fmt/format.h>

#include <charconv>
#include <optional>
#include <utility>

#include "base/growth.hpp"
#include "base/text.hpp"

namespace procpool::protocol {
namespace {

std::optional<std::size_t> number_after(char type, std::string_view line) {
    if (!line.starts_with(type)) return std::nullopt;
    std::size_t number = 0;
    const auto [rest, error] = std::from_chars(line.begin() + 1, line.end(), number);
    return error == std::errc{} && rest == line.end() ? std::optional(number) : std::nullopt;
}

// The byte that the text after a backslash stands for, in double quotes.
char take_escape(std::string_view& line) {
    if (unsigned char byte = 0; line.size() >= 3 && line[0] == 'x' &&
                                std::from_chars(&line[1], &line[2] + 1, byte, 16).ptr > &line[2]) {
        line.remove_prefix(3);
        return static_cast<char>(byte);
    }
    const char letter = line[0];
    line.remove_prefix(1);
    const std::size_t known = std::string_view("nrt0").find(letter);
    return known == std::string_view::npos ? letter : "\n\r\t\0"[known];
}

std::optional<std::string> take_quoted(std::string_view& line) {
    const char mark = line[0];
    line.remove_prefix(1);
    std::string word;
    while (!line.empty()) {
        const char c = line[0];
        line.remove_prefix(1);
        if (c == mark) return word;
        word += c == '\\' && mark == '"' && !line.empty() ? take_escape(line) : c;
    }
    return std::nullopt;
}

// Quotation marks count only at the start of a word, so JSON without spaces needs none.
bool split_inline(std::string_view line, Words& words) {
    for (std::size_t at = 0; (at = line.find_first_not_of(" \t")) != std::string_view::npos;) {
        line.remove_prefix(at);
        if (line[0] == '"' || line[0] == '\'') {
            auto word = take_quoted(line);
            if (!word || !(line.empty() || line[0] == ' ' || line[0] == '\t')) return false;
            words.push_back(std::move(*word));
        } else {
            line.remove_prefix(
                words.emplace_back(line.substr(0, line.find_first_of(" \t"))).size());
        }
    }
    return true;
}

std::string too_many_words() {
    return fmt::format("a command has at most {} words", CommandReader::most_words);
}

}  // namespace

CommandReader::Step CommandReader::read(std::string_view& input, std::size_t max_request) {
    Step step = Step::more;
    while (step == Step::more && !input.empty()) {
        if (state_ == State::word) {
            read_word(input);
        } else {
            step = read_line(input, max_request);
        }
    }
    return step;
}

CommandReader::Step CommandReader::read_line(std::string_view& input, std::size_t max_request) {
    const std::size_t end = input.find('\n');
    std::string_view line = input.substr(0, end);
    if (line_.size() + line.size() > longest_line) {
        return complain(Step::broken,
                        fmt::format("a line is longer than {}; send large requests as RESP arrays",
                                    format_size(longest_line)));
    }
    input.remove_prefix(std::min(input.size(), line.size() + 1));
    if (end == std::string_view::npos) {
        line_ += line;
        return Step::more;
    }
    std::string joined;
    if (!line_.empty()) line = joined = std::exchange(line_, {}).append(line);
    line = chomp(line);
    if (state_ == State::start) return begin_command(line);
    if (state_ == State::word_header) return begin_word(line, max_request);
    if (!line.empty()) return complain(Step::broken, "a word is longer than its header said");
    return end_word();
}

CommandReader::Step CommandReader::begin_command(std::string_view line) {
    words_.clear();
    if (!line.starts_with('*')) {
        if (!split_inline(line, words_)) return complain(Step::refused, "unbalanced quotes");
        if (words_.size() > most_words) return complain(Step::refused, too_many_words());
        return words_.empty() ? Step::more : Step::command;
    }
    const auto count = number_after('*', line);
    if (!count) return complain(Step::broken, quote(line) + " is not the header of an array");
    if (*count == 0) return Step::more;
    words_left_ = *count;
    skipping_ = *count > most_words;
    state_ = State::word_header;
    return skipping_ ? complain(Step::refused, too_many_words()) : Step::more;
}

CommandReader::Step CommandReader::begin_word(std::string_view line, std::size_t max_request) {
    const auto size = number_after('$', line);
    if (!size) return complain(Step::broken, quote(line) + " is not the header of a bulk string");
    bytes_left_ = *size;
    state_ = State::word;
    if (skipping_) return Step::more;
    if (*size > std::max(max_request, longest_line) || held_ + *size > max_request + longest_line) {
        const std::size_t total = *size > max_request ? *size : held_ + *size;
        skip_command();
        return complain(Step::refused,
                        fmt::format("the request has {} bytes, over --max-request {}", total,
                                    format_size(max_request)));
    }
    words_.emplace_back();
    return Step::more;
}

void CommandReader::read_word(std::string_view& input) {
    const std::string_view part = input.substr(0, bytes_left_);
    if (!skipping_) {
        std::string& word = words_.back();
        append_toward(word, part, word.size() + bytes_left_);
        held_ += part.size();
    }
    input.remove_prefix(part.size());
    bytes_left_ -= part.size();
    if (bytes_left_ == 0) state_ = State::word_end;
}

CommandReader::Step CommandReader::end_word() {
    state_ = --words_left_ > 0 ? State::word_header : State::start;
    if (state_ != State::start) return Step::more;
    held_ = 0;
    return std::exchange(skipping_, false) ? Step::more : Step::command;
}

std::size_t CommandReader::held() const {
    const bool growing = state_ == State::word && !skipping_;
    const std::size_t room = growing ? memory_taken(words_.back()) - words_.back().size() : 0;
    return held_ + room + memory_taken(line_);
}

void CommandReader::skip_command() {
    words_.clear();
    held_ = 0;
    skipping_ = state_ != State::start;
}

CommandReader::Step CommandReader::complain(Step step, std::string complaint) {
    words_ = Words();
    complaint_ = std::move(complaint);
    return step;
}

}  // namespace procpool::protocol
