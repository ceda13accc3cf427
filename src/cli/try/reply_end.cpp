#include "cli/try/reply_end.hpp"

#include <algorithm>
#include <cctype>

#include "base/text.hpp"

namespace procpool::cli {
namespace {

using Outputs = std::vector<std::string>;

constexpr std::size_t longest_marker = 80;
constexpr const char* only_at_the_end =
    "That must hold for every request, and only at the end of its reply.";

// Without its line end. It is the unfinished one, if there is such a line.
std::string_view last_line(std::string_view output) {
    if (output.ends_with('\n')) output = chomp(output);
    return output.substr(output.rfind('\n') + 1);
}

// Whether each output has the marker at its end, and nowhere else.
bool ends_each(const Outputs& outputs, const std::string& marker) {
    return std::ranges::all_of(outputs, [&](const std::string& output) {
        return output.ends_with(marker) && output.find(marker) == output.size() - marker.size();
    });
}

// The same, for a line that begins with `start`, or that is `start` if it must be `whole`.
bool ends_each_as_line(const Outputs& outputs, std::string_view start, bool whole) {
    const auto matches = [&](std::string_view line) {
        return whole ? chomp(line) == start : line.starts_with(start);
    };
    return std::ranges::all_of(outputs, [&](std::string_view output) {
        if (!output.ends_with('\n')) return false;
        const auto lines = split(output.substr(0, output.size() - 1), '\n');
        return std::ranges::find_if(lines, matches) == lines.end() - 1;
    });
}

std::vector<ReplyEnd> find_last_lines(const Outputs& samples, const Outputs& outputs) {
    const std::string_view line = last_line(outputs[0]);
    if (line.empty() && ends_each_as_line(outputs, "", true)) {
        return {{{{"until-line", "^$"}}, "ends with an empty line", only_at_the_end}};
    }
    // One sample cannot show which part of a reply is always there.
    if (outputs.size() == 1) return {};
    const auto usable = [&](std::string_view text) {
        // What it only passes on from the samples, such as a closing brace, marks nothing.
        const auto has_it = [&](std::string_view sample) {
            return trim(last_line(sample)).starts_with(text);
        };
        return !trim(text).empty() && text.size() <= longest_marker && printable(text) == text &&
               !std::ranges::all_of(samples, has_it);
    };
    std::vector<ReplyEnd> ends;
    if (usable(line) && ends_each_as_line(outputs, line, true)) {
        ends.push_back({{{"until-line", "^" + as_regex(line) + "$"}},
                        "ends with the line " + quote(line),
                        only_at_the_end});
    }
    const std::string_view word = line.substr(0, line.find_first_of(" \t0123456789"));
    if (usable(word) && word.size() > 1 && word != line &&
        ends_each_as_line(outputs, word, false)) {
        ends.push_back({{{"until-line", "^" + as_regex(word)}},
                        "ends with a line that begins with " + quote(word),
                        only_at_the_end});
    }
    return ends;
}

std::vector<ReplyEnd> find_markers(const Outputs& outputs) {
    const std::string last_byte(1, outputs[0].back());
    if (std::iscntrl(static_cast<unsigned char>(last_byte[0])) != 0 &&
        ends_each(outputs, last_byte)) {
        return {{{{"until", fold(last_byte)}}, "ends with " + quote(last_byte), only_at_the_end}};
    }
    const std::string prompt(last_line(outputs[0]));
    const auto ends_in_prompt = [&](std::string_view output) {
        return last_line(output) == prompt;
    };
    if (prompt.size() > longest_marker || !std::ranges::all_of(outputs, ends_in_prompt)) return {};
    // At the start of a line, a prompt is less likely to be part of a reply.
    for (const std::string& marker : {"\n" + prompt, prompt}) {
        if (!ends_each(outputs, marker) || (marker == prompt && outputs.size() == 1)) continue;
        return {{{{"until", fold(marker)}},
                 "ends with the prompt " + quote(prompt),
                 "A reply that holds the prompt would be cut short."}};
    }
    return {};
}

}  // namespace

std::vector<ReplyEnd> find_reply_ends(const Outputs& samples, const Outputs& outputs) {
    if (ends_each(outputs, "\n")) {
        return {{{}, "is one line", "That must hold for every request, also for a bad one."}};
    }
    return outputs[0].ends_with('\n') ? find_last_lines(samples, outputs) : find_markers(outputs);
}

std::optional<Outputs> as_replies(const protocol::Framing& framing, const Outputs& outputs) {
    Outputs replies;
    for (std::string_view output : outputs) {
        protocol::ReplyCollector collector(framing, protocol::stand_in_nonce);
        const auto step = collector.feed(output);
        if (step != protocol::ReplyCollector::Step::complete || !output.empty()) return {};
        replies.push_back(collector.take());
    }
    return replies;
}

std::string as_regex(std::string_view text) {
    std::string regex;
    for (const char c : text) {
        if (contains(R"(\.[()*+?{|^$)", {&c, 1})) regex += '\\';
        regex += c;
    }
    return regex;
}

}  // namespace procpool::cli
