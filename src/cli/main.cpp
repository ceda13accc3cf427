#include <fcntl.h>
#include <fmt/format.h>
#include <nss.h>
#include <sysexits.h>

#include <algorithm>
#include <utility>

#include "base/text.hpp"
#include "cli/command.hpp"
#include "cli/output.hpp"
#include "cli/target.hpp"

namespace procpool::cli {
namespace {

std::string overview() {
    std::string text =
        "procpool keeps warm copies of a program, and lends them to callers.\n\n"
        "Usage: procpool COMMAND [FLAGS]\n\n";
    for (const Command& command : all_commands()) {
        text += fmt::format("  {:12}{}\n", command.name, command.summary);
    }
    return text +
           "\n  --help      Show this, or after a command, its flags\n"
           "  --version   Show the version\n\nThe manual is procpool(1).\n";
}

std::string help(const Command& command) {
    constexpr std::size_t column = 28;
    std::string text = fmt::format("{}.\n\nUsage: procpool {}", command.summary, command.name);
    if (!command.options.empty()) text += " [FLAGS]";
    if (command.operand.ends_with("...")) {
        text += fmt::format(" {}", command.operand);
    } else if (!command.operand.empty()) {
        text += fmt::format(" [{}]", command.operand);
    }
    if (!command.tail.empty()) text += fmt::format(" -- {}", command.tail);
    text += command.options.empty() ? "\n" : "\n\n";
    text += command.lead;
    std::string_view group;
    for (const Option& option : command.options) {
        if (std::exchange(group, option.group) != option.group)
            text += fmt::format("\n{}:\n", group);
        std::string left = option.letter == '\0' ? "" : fmt::format("-{}, ", option.letter);
        left += fmt::format("--{} {}", option.name, option.metavar);
        if (left.size() >= column) left += "\n" + std::string(column + 2, ' ');
        text += fmt::format("  {:{}}{}", left, column, option.help);
        text += option.fallback.empty() ? "\n" : fmt::format(" [{}]\n", option.fallback);
    }
    return text + (group.empty() ? "" : "\nEach of these is explained in procpool-settings(7).\n");
}

bool asks_for_help(std::span<char*> words) {
    const auto flags_end = std::ranges::find(words, std::string_view("--"));
    return std::any_of(words.begin(), flags_end,
                       [](std::string_view word) { return word == "--help" || word == "-h"; });
}

Command find_command(std::string_view name) {
    std::vector<std::string_view> names;
    for (Command& command : all_commands()) {
        if (command.name == name) return std::move(command);
        names.push_back(command.name);
    }
    throw Fatal(EX_USAGE,
                "unknown command " + quote(name) +
                    (name.starts_with('-') ? "; flags follow the command" : suggest(name, names)));
}

int run(std::span<char*> words) {
    if (words.empty()) throw Fatal(EX_USAGE, "no command; `procpool --help` lists them");
    const std::string_view name = words[0];
    if (name == "--version") {
        print("procpool " PROCPOOL_VERSION "\n");
    } else if (name == "help" || asks_for_help(words.first(1))) {
        const std::string_view topic = words.size() > 1 ? words[1] : "help";
        print(topic == "help" || topic.starts_with('-') ? overview() : help(find_command(topic)));
    } else if (const Command command = find_command(name); asks_for_help(words)) {
        print(help(command));
    } else {
        return command.run(require(parse_arguments(command, words.subspan(1)), EX_USAGE));
    }
    return EX_OK;
}

// Otherwise a socket or pipe would get one of these numbers, and stray output with it. Stdin and
// stdout are opened the wrong way round, so that using them still fails.
void fill_closed_standard_streams() {
    for (int fd = 0; fd <= 2; ++fd) {
        if (::fcntl(fd, F_GETFD) < 0) ::open("/dev/null", fd == 1 ? O_RDONLY : O_WRONLY);
    }
}

// A static C library would crash in the host's modules for LDAP, systemd and the like.
void use_built_in_name_services() {
#ifdef PROCPOOL_STATIC
    for (const char* database : {"passwd", "group", "initgroups", "services"}) {
        ::__nss_configure_lookup(database, "files");
    }
    ::__nss_configure_lookup("hosts", "files dns");
#endif
}

}  // namespace

std::vector<Command> all_commands() {
    return {serve_command(),   call_command(),    result_command(),    cancel_command(),
            map_command(),     try_command(),     attach_command(),    with_command(),
            status_command(),  calls_command(),   stack_command(),     events_command(),
            metrics_command(), resize_command(),  reload_command(),    retire_command(),
            stop_command(),    presets_command(), completion_command()};
}

}  // namespace procpool::cli

int main(int argc, char** argv) {
    using namespace procpool;
    cli::fill_closed_standard_streams();
    cli::use_built_in_name_services();
    try {
        return cli::run({argv + 1, argv + argc});
    } catch (const Fatal& fatal) {
        cli::complain(fatal.what());
        return fatal.status();
    } catch (const Error& error) {
        cli::complain(cli::in_lines(error));
        return cli::exit_status(error.code());
    } catch (const std::exception& error) {
        cli::complain(error.what());
        return EX_OSERR;
    }
}
