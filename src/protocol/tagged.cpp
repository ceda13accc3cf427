#include "protocol/tagged.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "base/growth.hpp"
#include "base/text.hpp"

namespace procpool::protocol {
namespace {

using Step = TaggedReader::Step;

constexpr std::size_t most_digits = 18;
constexpr std::size_t longest_header = 256;
constexpr auto kinds =
    std::to_array<std::pair<std::string_view, Step>>({{"reply ", Step::reply},
                                                      {"part ", Step::part},
                                                      {"error ", Step::error},
                                                      {"batch-error ", Step::batch_error},
                                                      {"reject ", Step::reject},
                                                      {"type ", Step::type},
                                                      {"hint ", Step::hint},
                                                      {"reply-in-memory ", Step::reply_in_memory},
                                                      {"printed ", Step::printed},
                                                      {"skipped ", Step::skipped}});

// Takes digits and then `end` from the text. Nothing if they were there, or else why not.
std::optional<Step> take_number(std::string_view& text, char end, std::uint64_t& number) {
    if (text.empty()) return Step::more;
    const auto [rest, error] = std::from_chars(text.begin(), text.end(), number);
    const auto digits = static_cast<std::size_t>(rest - text.begin());
    if (error != std::errc{} || digits > most_digits) return Step::malformed;
    if (rest == text.end()) return Step::more;
    text.remove_prefix(digits + 1);
    return *rest == end ? std::nullopt : std::optional(Step::malformed);
}

void append_number(std::string& text, std::uint64_t number) {
    std::array<char, 21> digits{' '};
    text.append(digits.data(), std::to_chars(&digits[1], digits.end(), number).ptr);
}

}  // namespace

std::string tagged_header(std::string_view kind, std::uint64_t number, std::size_t length) {
    std::string line(kind);
    append_number(line, number);
    append_number(line, length);
    line += '\n';
    return line;
}

Step TaggedReader::feed(std::string_view& input, std::size_t longest, std::size_t longest_text) {
    if (!kind_) {
        if (const Step step = feed_header(input, longest, longest_text); !kind_) return step;
    }
    const std::string_view piece = input.substr(0, length_ - bytes_.size());
    append_toward(bytes_, piece, length_);
    input.remove_prefix(piece.size());
    return bytes_.size() == length_ ? *std::exchange(kind_, std::nullopt) : Step::more;
}

Step TaggedReader::feed_header(std::string_view& input, std::size_t longest,
                               std::size_t longest_text) {
    if (input.empty()) return Step::more;
    const std::string_view piece =
        first_line_with_end(input.substr(0, longest_header - header_.size()));
    header_ += piece;
    input.remove_prefix(piece.size());

    length_ = 0;
    Step step = judge(header_);
    if (step == Step::more && header_.size() < longest_header) return step;
    if (step == Step::more) step = Step::malformed;
    if (step != Step::part && step != Step::reply) longest = std::max(longest, longest_text);
    if (step == Step::malformed || length_ > longest) {
        bytes_ = std::exchange(header_, {});
        return step == Step::malformed ? step : Step::too_large;
    }
    header_.clear();
    kind_ = step;
    return step;
}

// What a header is, if it is complete, or else whether it can become one.
Step TaggedReader::judge(std::string_view header) {
    for (const auto& [word, kind] : kinds) {
        if (word.starts_with(header)) return Step::more;
        if (!header.starts_with(word)) continue;
        header.remove_prefix(word.size());
        if (const auto failed = take_number(header, ' ', number_)) return *failed;
        return take_number(header, '\n', length_).value_or(kind);
    }
    return judge_greeting(header);
}

Step TaggedReader::judge_greeting(std::string_view header) {
    constexpr std::string_view start = "ready 2 ";
    if (header != "ready 2\n" && !header.starts_with(start)) {
        return start.starts_with(header) ? Step::more : Step::malformed;
    }
    if (!header.ends_with('\n')) return Step::more;
    // Other words are for later versions.
    const auto words = split(chomp(header), ' ');
    const auto says = [&](std::string_view word) { return std::ranges::count(words, word) > 0; };
    greeting_ = {.parameters = says("params"),
                 .concurrent = says("concurrent"),
                 .stacks = says("stacks"),
                 .thread_stacks = says("thread-stacks"),
                 .in_turn = says("in-turn"),
                 .large_messages = says("large-messages")};
    return Step::ready;
}

std::string TaggedReader::take() { return std::exchange(bytes_, {}); }

}  // namespace procpool::protocol
