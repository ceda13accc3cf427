#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/text.hpp"
#include "cli/output.hpp"
#include "config/presets.hpp"

namespace procpool::cli {
namespace {

// The words that complete a value, with spaces between. Empty if it has no fixed set.
std::string choices(std::string_view name, std::string_view metavar) {
    std::vector<std::string_view> words;
    if (contains(metavar, "|")) words = split(metavar, '|');
    if (name == "preset" || name == "presets") {
        for (const config::Preset& preset : config::presets()) words.push_back(preset.name);
    }
    return fmt::format("{}", fmt::join(words, " "));
}

bool takes_path(const Option& option) {
    return option.metavar == "PATH" || option.metavar == "FILE" || option.metavar == "DIRECTORY" ||
           option.metavar == "ADDRESS";
}

// Fit to stand in single quotes, and in zsh's brackets.
std::string plain(std::string_view help) {
    std::string text(help);
    std::erase_if(text, [](char c) { return contains("'[]:", {&c, 1}); });
    return text;
}

std::string bash() {
    std::string names;
    std::string cases;
    for (const Command& command : all_commands()) {
        names += fmt::format("{} ", command.name);
        std::string flags;
        for (const Option& option : command.options) {
            flags += fmt::format("--{} ", option.name);
            if (option.metavar.empty()) continue;
            cases += fmt::format("        {}:--{}) words='{}' ;;\n", command.name, option.name,
                                 choices(option.name, option.metavar));
        }
        cases += fmt::format("        {}:*) words='{}--help {}' ;;\n", command.name, flags,
                             choices(command.name, command.operand));
    }
    return fmt::format(R"(_procpool() {{
    local words='{}--help --version'
    [[ " ${{COMP_WORDS[*]:0:COMP_CWORD}} " == *' -- '* ]] && return
    ((COMP_CWORD > 1)) && case ${{COMP_WORDS[1]}}:${{COMP_WORDS[COMP_CWORD - 1]}} in
{}    esac
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "${{COMP_WORDS[COMP_CWORD]}}")
}}
complete -o default -F _procpool procpool
)",
                       names, cases);
}

std::string zsh() {
    std::string names;
    std::string cases;
    for (const Command& command : all_commands()) {
        names += fmt::format("    '{}:{}'\n", command.name, plain(command.summary));
        cases += fmt::format("{}) _arguments -S", command.name);
        for (const Option& option : command.options) {
            const std::string words = choices(option.name, option.metavar);
            const std::string action = takes_path(option) ? "_files"
                                       : words.empty()    ? " "
                                                          : "(" + words + ")";
            cases += fmt::format(" \\\n    '*--{}[{}]{}'", option.name, plain(option.help),
                                 option.metavar.empty() ? "" : ":value:" + action);
        }
        const std::string words = choices(command.name, command.operand);
        cases +=
            fmt::format(" '*:argument:{}' ;;\n", words.empty() ? "_default" : "(" + words + ")");
    }
    return fmt::format(R"(#compdef procpool
local -a names=(
{})
if ((CURRENT == 2)); then
    _describe command names
    return
fi
shift words
((CURRENT--))
case $words[1] in
{}esac
)",
                       names, cases);
}

std::string fish() {
    std::string text;
    for (const Command& command : all_commands()) {
        text += fmt::format("complete -c procpool -n __fish_use_subcommand -f -a {} -d '{}'\n",
                            command.name, plain(command.summary));
        const auto after =
            fmt::format("complete -c procpool -n '__fish_seen_subcommand_from {}'", command.name);
        if (const auto words = choices(command.name, command.operand); !words.empty()) {
            text += fmt::format("{} -f -a '{}'\n", after, words);
        }
        for (const Option& option : command.options) {
            const auto fixed = fmt::format(" -x -a '{}'", choices(option.name, option.metavar));
            const std::string value = takes_path(option) ? " -r" : fixed;
            text += fmt::format("{} -l {}{} -d '{}'\n", after, option.name,
                                option.metavar.empty() ? "" : value, plain(option.help));
        }
    }
    return text;
}

int completion(const Arguments& arguments) {
    const std::string shell = arguments.operand().value_or("");
    if (shell != "bash" && shell != "zsh" && shell != "fish") {
        throw Fatal(EX_USAGE, "name the shell: bash, zsh or fish");
    }
    print(shell == "bash" ? bash() : shell == "zsh" ? zsh() : fish());
    return EX_OK;
}

}  // namespace

Command completion_command() {
    return {.name = "completion",
            .summary = "Print the completion script for a shell",
            .options = {},
            .operand = "bash|zsh|fish",
            .run = completion};
}

}  // namespace procpool::cli
