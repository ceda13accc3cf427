#include "cli/try/report.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "base/text.hpp"
#include "config/table.hpp"
#include "io/json.hpp"

namespace procpool::cli {
namespace {

bool is_switch(const Arguments::Flag& flag) {
    return config::find_setting(flag.name)->metavar.empty();
}

Texts as_words(const FlagList& flags) {
    Texts words;
    for (const Arguments::Flag& flag : flags) {
        words.push_back(fmt::format("--{}", flag.name));
        if (!is_switch(flag)) words.push_back(flag.value);
    }
    return words;
}

std::string for_shell(const Texts& words) {
    const auto plain = [](char c) {
        return std::isalnum(static_cast<unsigned char>(c)) != 0 || contains("-_./:,+@=", {&c, 1});
    };
    std::string line;
    for (const std::string& word : words) {
        const bool bare = !word.empty() && std::ranges::all_of(word, plain);
        line += " " + (bare ? word : shell_quote(word));
    }
    return line;
}

// A JSON array of strings is a TOML array too.
std::string as_json_array(const Texts& texts) {
    Texts items;
    for (const std::string& text : texts) items.push_back(io::text_to_json(text));
    return fmt::format("[{}]", fmt::join(items, ", "));
}

std::string as_toml(const Subject& subject, const FlagList& flags) {
    std::string toml = fmt::format("command = {}\n", as_json_array(subject.command));
    Texts variables;
    for (auto flag = flags.begin(); flag != flags.end(); ++flag) {
        const bool overridden = std::ranges::find(flag + 1, flags.end(), flag->name,
                                                  &Arguments::Flag::name) != flags.end();
        if (flag->name == "env") {
            variables.push_back(flag->value);
        } else if (!overridden) {
            const bool bare = is_switch(*flag) || flag->name == "max-uses";
            toml += fmt::format("{} = {}\n", flag->name,
                                bare ? flag->value : io::text_to_json(flag->value));
        }
    }
    return variables.empty() ? toml : toml + fmt::format("env = {}\n", as_json_array(variables));
}

// The first lines of a text, each with a mark in front.
std::string excerpt(std::string_view mark, std::string_view text) {
    constexpr std::size_t most_lines = 8;
    constexpr std::size_t most_columns = 100;
    if (text.ends_with('\n')) text.remove_suffix(1);
    const auto lines = split(text, '\n');
    std::string shown;
    for (std::size_t i = 0; i < std::min(lines.size(), most_lines); ++i) {
        const std::string line = printable(first_bytes(lines[i], most_columns + 4));
        shown +=
            fmt::format("    {}{}{}{}\n", mark, line.empty() ? "" : " ",
                        first_bytes(line, most_columns), line.size() > most_columns ? "..." : "");
    }
    if (lines.size() <= most_lines) return shown;
    return shown + fmt::format("    {} ... ({} bytes in all)\n", mark, text.size());
}

}  // namespace

std::string flags_as_text(const FlagList& flags) {
    return flags.empty() ? "no flags" : for_shell(as_words(flags)).substr(1);
}

std::string as_finding(std::string_view text) {
    constexpr std::size_t width = 79;
    std::string lines = "-";
    std::size_t line_start = 0;
    for (const std::string_view word : split(text, ' ')) {
        if (lines.size() - line_start + 1 + word.size() > width) {
            line_start = lines.size() + 1;
            lines += "\n ";
        }
        lines.append(" ").append(word);
    }
    return lines + "\n";
}

std::string advice_as_text(const Subject& subject, const Advice& advice) {
    const FlagList flags = subject.given + advice.flags;
    std::string text = "\nRequests (>) and replies (<):\n\n";
    for (std::size_t i = 0; i < advice.replies.size(); ++i) {
        text += excerpt(">", subject.samples[i]) + excerpt("<", advice.replies[i]);
    }
    text += fmt::format(
        "\nServe it with:\n\n    procpool serve{} --{}\n\nOr in a file for --config:\n\n",
        for_shell(as_words(flags)), for_shell(subject.command));
    const std::string toml = as_toml(subject, flags);
    for (const std::string_view line : split(chomp(toml), '\n'))
        text += fmt::format("    {}\n", line);
    return text;
}

std::string outcome_as_json(const Subject& subject, const Texts& findings,
                            const Result<Advice>& advice) {
    if (!advice) {
        return fmt::format(R"({{"flags": null, "findings": {}, "error": {}}})",
                           as_json_array(findings), io::text_to_json(advice.problem().message));
    }
    const FlagList flags = subject.given + advice->flags;
    const auto& reuse = advice->reuse_flags;
    return fmt::format(
        R"({{"flags": {}, "reuse_flags": {}, "findings": {}, "replies": {}, "toml": {}}})",
        as_json_array(as_words(flags)),
        reuse ? as_json_array(as_words(subject.given + *reuse)) : "null", as_json_array(findings),
        as_json_array(advice->replies), io::text_to_json(as_toml(subject, flags)));
}

}  // namespace procpool::cli
