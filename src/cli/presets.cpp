#include "config/presets.hpp"

#include <fmt/format.h>

#include "cli/output.hpp"

namespace procpool::cli {
namespace {

int presets(const Arguments& arguments) {
    if (arguments.operand()) {
        print(require(config::find_preset(arguments.operands[0]), EX_USAGE).toml);
        return EX_OK;
    }
    for (const auto& [name, toml] : config::presets()) {
        const std::string_view first_line = toml.substr(0, toml.find('\n'));
        print(fmt::format("{:15}{}\n", name, first_line.substr(first_line.find(':') + 1)));
    }
    return EX_OK;
}

}  // namespace

Command presets_command() {
    return {.name = "presets",
            .summary = "List the built-in settings, or print one set as TOML",
            .options = {},
            .operand = "NAME",
            .run = presets};
}

}  // namespace procpool::cli
