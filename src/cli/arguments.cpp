#include <CLI/CLI.hpp>
#include <algorithm>

#include "base/text.hpp"
#include "cli/command.hpp"
#include "config/synonyms.hpp"

namespace procpool::cli {
namespace {

void declare(CLI::App& app, const Option& option, Arguments& arguments) {
    std::string names = "--" + std::string(option.name);
    if (option.letter != '\0') names += std::string(",-") + option.letter;
    if (option.metavar.empty()) {
        const auto note = [&] { arguments.flags.push_back({option.name, "true"}); };
        app.add_flag_callback(names, note)->disable_flag_override()->trigger_on_parse();
        return;
    }
    const auto note = [&](const std::string& value) {
        arguments.flags.push_back({option.name, value});
    };
    // As each is met, because a pool's flags are those that follow its --pool.
    app.add_option_function<std::string>(names, note)
        ->type_name(std::string(option.metavar))
        ->trigger_on_parse();
}

// CLI11 would take the word after `--name=` for the value, but the value is the empty one.
std::vector<std::string> in_reverse(std::span<char*> words) {
    std::vector<std::string> reversed;
    for (std::string_view word : words) {
        const bool empty_value = word.starts_with("--") && word.find('=') == word.size() - 1;
        reversed.emplace_back(word.substr(0, word.size() - (empty_value ? 1 : 0)));
        if (empty_value) reversed.emplace_back();
    }
    std::ranges::reverse(reversed);
    return reversed;
}

Problem unexpected(const Command& command, const std::string& word) {
    if (!word.starts_with('-')) {
        return {"unexpected " + quote(word) +
                (command.operand.empty() && !command.tail.empty() ? "; put -- before the program"
                                                                  : "")};
    }
    std::vector<std::string_view> names;
    for (const Option& option : command.options) names.push_back(option.name);
    const std::string flag = word.substr(0, word.find('='));
    const std::string name = flag.substr(std::min(flag.find_first_not_of('-'), flag.size()));
    std::string advice = config::suggest_name(name, names, "--");
    if (advice.empty() && !command.operand.empty()) {
        advice = command.tail.empty() ? "; if it is the request, put -- first"
                                      : "; if it is a sample, put it in a file and give --files";
    }
    return {"unknown flag " + printable(flag) + advice};
}

}  // namespace

std::optional<std::string> Arguments::value(std::string_view name) const {
    const auto found = std::find_if(flags.rbegin(), flags.rend(),
                                    [&](const Flag& flag) { return flag.name == name; });
    return found == flags.rend() ? std::nullopt : std::optional(found->value);
}

Result<Arguments> parse_arguments(const Command& command, std::span<char*> words) {
    Arguments arguments;
    // CLI11 never sees the tail: it would rewrite an argument such as `[.a,.b]`.
    const auto dashes = std::ranges::find(words, std::string_view("--"));
    if (dashes != words.end()) arguments.tail.assign(dashes + 1, words.end());

    CLI::App app;
    app.set_help_flag();
    app.allow_extras();
    for (const Option& option : command.options) declare(app, option, arguments);
    try {
        app.parse(in_reverse({words.begin(), dashes}));
    } catch (const CLI::ParseError& error) {
        return Problem{printable(error.what())};
    }

    const auto takes_operand = [&] {
        return command.operand.ends_with("...") ||
               (!command.operand.empty() && arguments.operands.empty());
    };
    for (const std::string& word : app.remaining()) {
        const bool flag = word.starts_with('-') && word.find_first_of("0123456789") != 1;
        if (flag || !takes_operand()) return unexpected(command, word);
        arguments.operands.push_back(word);
    }
    if (!command.tail.empty()) return arguments;
    for (const std::string& word : arguments.tail) {
        if (!takes_operand()) return Problem{"unexpected " + quote(word)};
        arguments.operands.push_back(word);
    }
    return arguments;
}

}  // namespace procpool::cli
