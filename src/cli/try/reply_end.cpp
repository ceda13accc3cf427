#include "cli/try/reply_end.hpp"

#include <algorithm>
#include <cctype>

#include "base/text.hpp"

namespace procpool::cli {
namespace {

constexpr std::size_t longest_marker = 80;

// Without its line end. A line that has no end, such as a prompt, counts too.
std::string_view last_line(std::string_view output) {
    if (output.ends_with('\n')) output = chomp(output);
    return output.substr(output.rfind('\n') + 1);
}

// Whether each output has the marker at its end, and nowhere else.
bool ends_each(const Texts& outputs, const std::string& marker) {
    return std::ranges::all_of(outputs, [&](const std::string& output) {
        return output.ends_with(marker) && output.find(marker) == output.size() - marker.size();
    });
}

// The same, for a line that begins with `start`, or that is `start` if it must be `whole`.
bool ends_each_as_line(const Texts& outputs, std::string_view start, bool whole) {
    const auto matches = [&](std::string_view line) {
        return whole ? chomp(line) == start : line.starts_with(start);
    };
    return std::ranges::all_of(outputs, [&](std::string_view output) {
        if (!output.ends_with('\n')) return false;
        const auto lines = split(output.substr(0, output.size() - 1), '\n');
        return std::ranges::find_if(lines, matches) == lines.end() - 1;
    });
}

std::vector<FlagList> find_last_lines(const Texts& samples, const Texts& outputs) {
    const std::string_view line = last_line(outputs[0]);
    if (line.empty() && ends_each_as_line(outputs, "", true)) return {{{"until-line", "^$"}}};
    // One sample cannot show which part of a reply is always there.
    if (outputs.size() == 1) return {};
    const auto usable = [&](std::string_view text) {
        // Text that is only copied from the samples, such as a closing brace, is no marker.
        const auto has_it = [&](std::string_view sample) {
            return trim(last_line(sample)).starts_with(text);
        };
        return !trim(text).empty() && text.size() <= longest_marker && printable(text) == text &&
               !std::ranges::all_of(samples, has_it);
    };
    std::vector<FlagList> ends;
    if (usable(line) && ends_each_as_line(outputs, line, true)) {
        ends.push_back({{"until-line", "^" + as_regex(line) + "$"}});
    }
    const std::string_view word = line.substr(0, line.find_first_of(" \t0123456789"));
    if (usable(word) && word.size() > 1 && word != line &&
        ends_each_as_line(outputs, word, false)) {
        ends.push_back({{"until-line", "^" + as_regex(word)}});
    }
    return ends;
}

// A control character, such as a form feed, or else a prompt.
std::vector<FlagList> find_markers(const Texts& outputs) {
    const std::string last_byte(1, outputs[0].back());
    if (std::iscntrl(static_cast<unsigned char>(last_byte[0])) != 0 &&
        ends_each(outputs, last_byte)) {
        return {{{"until", fold(last_byte)}}};
    }
    const std::string prompt(last_line(outputs[0]));
    const auto ends_in_prompt = [&](std::string_view output) {
        return last_line(output) == prompt;
    };
    if (prompt.size() > longest_marker || !std::ranges::all_of(outputs, ends_in_prompt)) return {};
    // At the start of a line, a prompt is less likely to be part of a reply.
    if (ends_each(outputs, "\n" + prompt)) return {{{"until", fold("\n" + prompt)}}};
    if (outputs.size() > 1 && ends_each(outputs, prompt)) return {{{"until", fold(prompt)}}};
    return {};
}

}  // namespace

std::vector<FlagList> find_reply_ends(const Texts& samples, const Texts& outputs) {
    if (ends_each(outputs, "\n")) return {FlagList{}};
    return outputs[0].ends_with('\n') ? find_last_lines(samples, outputs) : find_markers(outputs);
}

std::optional<std::string> as_reply(const protocol::Framing& framing, std::string_view output) {
    if (!framing.delimited()) return std::string(output);
    protocol::ReplyCollector collector(framing, protocol::stand_in_nonce);
    const auto step = collector.feed(output);
    if (step != protocol::ReplyCollector::Step::complete || !output.empty()) return std::nullopt;
    return collector.take();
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
