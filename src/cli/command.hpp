#pragma once

#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "base/fatal.hpp"
#include "base/result.hpp"
#include "cli/wording.hpp"

namespace procpool::cli {

struct Option {
    std::string_view name;
    std::string_view metavar;  // Empty for a switch.
    std::string_view help;
    char letter = '\0';
    std::string_view fallback{};
    std::string_view group{};  // Its heading in the help, if it has one.
};

// A command line, taken apart.
struct Arguments {
    struct Flag {
        std::string_view name;
        std::string value;
    };
    std::vector<Flag> flags;  // In order.
    std::vector<std::string> operands;
    std::vector<std::string> tail;  // After `--`.

    [[nodiscard]] std::optional<std::string> operand() const {
        return operands.empty() ? std::nullopt : std::optional(operands[0]);
    }
    // The last one given.
    [[nodiscard]] std::optional<std::string> value(std::string_view name) const;
    [[nodiscard]] bool has(std::string_view name) const { return value(name).has_value(); }
};

struct Command {
    std::string_view name;
    std::string_view summary;
    std::vector<Option> options;
    std::string_view operand{};  // What it is called, if one may be given; with "..." if many may.
    std::string_view tail{};     // The same for what follows `--`.
    int (*run)(const Arguments& arguments);
    std::string_view lead{};  // For its help, ahead of the flags.
};

Command serve_command();
Command call_command();
Command result_command();
Command cancel_command();
Command map_command();
Command try_command();
Command attach_command();
Command with_command();
Command status_command();
Command calls_command();
Command stack_command();
Command events_command();
Command metrics_command();
Command resize_command();
Command reload_command();
Command retire_command();
Command stop_command();
Command presets_command();
Command completion_command();
std::vector<Command> all_commands();

Result<Arguments> parse_arguments(const Command& command, std::span<char*> words);

template <class T> T require(Result<T> result, int status) {
    if (!result) throw Fatal(status, in_lines(result.problem()));
    return std::move(*result);
}

}  // namespace procpool::cli
