#include "protocol/tagged.hpp"

#include <array>
#include <charconv>
#include <utility>

#include "base/text.hpp"

namespace procpool::protocol {
namespace {

using Step = TaggedReader::Step;

constexpr std::size_t most_digits = 18;
constexpr std::string_view ready_line = "ready\n";
constexpr auto kinds = std::to_array<std::pair<std::string_view, Step>>(
    {{"reply ", Step::reply}, {"part ", Step::part}, {"error ", Step::error}});

// What a header is, if it is complete, or else whether it can become one.
Step judge(std::string_view header, std::size_t& length) {
    if (ready_line.starts_with(header)) return header == ready_line ? Step::ready : Step::more;
    for (const auto& [word, kind] : kinds) {
        if (word.starts_with(header)) return Step::more;
        if (!header.starts_with(word)) continue;
        const bool complete = header.ends_with('\n');
        const std::string_view digits =
            header.substr(word.size(), header.size() - word.size() - (complete ? 1 : 0));
        const auto [rest, error] = std::from_chars(digits.begin(), digits.end(), length);
        if (error != std::errc{} || rest != digits.end() || digits.size() > most_digits) break;
        return complete ? kind : Step::more;
    }
    return Step::malformed;
}

}  // namespace

std::string call_header(std::size_t length) { return "call " + std::to_string(length) + '\n'; }
std::string batch_header(std::size_t count) { return "batch " + std::to_string(count) + '\n'; }

Step TaggedReader::feed(std::string_view& input, std::size_t longest) {
    if (!kind_) {
        if (const Step step = feed_header(input, longest); !kind_) return step;
    }
    const std::string_view piece = input.substr(0, length_ - bytes_.size());
    bytes_ += piece;
    input.remove_prefix(piece.size());
    return bytes_.size() == length_ ? *std::exchange(kind_, std::nullopt) : Step::more;
}

Step TaggedReader::feed_header(std::string_view& input, std::size_t longest) {
    if (input.empty()) return Step::more;
    constexpr std::size_t longest_quoted = 256;
    const std::string_view piece = first_line_with_end(input.substr(0, longest_quoted));
    header_ += piece;
    input.remove_prefix(piece.size());

    length_ = 0;
    const Step step = judge(header_, length_);
    if (step == Step::more) return step;
    if (step == Step::malformed || length_ > longest) {
        bytes_ = std::exchange(header_, {});
        return step == Step::malformed ? step : Step::too_large;
    }
    header_.clear();
    kind_ = step;
    return step;
}

std::string TaggedReader::take() { return std::exchange(bytes_, {}); }

}  // namespace procpool::protocol
