#include <fmt/format.h>
#include <toml++/toml.h>

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "config/source.hpp"
#include "config/synonyms.hpp"
#include "config/toml_text.hpp"

namespace procpool::config {
namespace {

using Entry = std::pair<const toml::key*, const toml::node*>;

// toml++ sorts keys by name, but users expect pools, and errors, in the order of the file.
std::vector<Entry> in_file_order(const toml::table& table) {
    std::vector<Entry> entries;
    for (const auto& [key, node] : table) entries.emplace_back(&key, &node);
    std::ranges::sort(entries, [](const Entry& a, const Entry& b) {
        return a.first->source().begin < b.first->source().begin;
    });
    return entries;
}

using Item = std::pair<std::string, const toml::node*>;

// An array's items, a table's entries each after its `NAME=`, or the one value.
std::vector<Item> items_of(const toml::node& node) {
    std::vector<Item> items;
    if (const auto* array = node.as_array()) {
        for (const auto& item : *array) items.emplace_back("", &item);
    } else if (const auto* table = node.as_table()) {
        for (const auto& [key, item] : *table) items.emplace_back(std::string(key) + "=", &item);
    } else {
        items.emplace_back("", &node);
    }
    return items;
}

Problem not_a_value() { return {"expected a string, a number, true or false"}; }

// A value as it would be written after its flag.
Result<std::string> as_argument(const toml::node& node) {
    if (const auto* text = node.as_string()) return text->get();
    if (const auto* flag = node.as_boolean()) return std::string(flag->get() ? "true" : "false");
    if (const auto* number = node.as_floating_point()) return fmt::format("{}", number->get());
    if (const auto* number = node.as_integer()) {
        const bool octal = number->flags() == toml::value_flags::format_as_octal;
        return octal ? fmt::format("0{:o}", number->get()) : fmt::format("{}", number->get());
    }
    return not_a_value();
}

// Whether the value goes to a worker or the file system as text. No setting stands for `command`.
bool takes_text(const Setting* setting) {
    constexpr std::array kinds{"NAME=VALUE", "COMMAND",   "TEXT", "REGEX",
                               "REQUEST",    "DIRECTORY", "PATH"};
    return setting == nullptr || std::ranges::find(kinds, setting->metavar) != kinds.end();
}

Problem unknown_key(std::string_view key) {
    std::vector<std::string_view> known{"command", "needs", "parameters", "pools"};
    for (const Setting& setting : settings_table()) known.push_back(setting.name);
    return {"unknown key" + suggest_name(key, known, "")};
}

Outcome read_needs(Section& section, const toml::node& node) {
    const Problem misshapen{R"(expected { program = "package", ... })"};
    if (!node.is_table()) return misshapen;
    for (const auto& [name, package] : in_file_order(*node.as_table())) {
        if (!package->is_string()) return misshapen;
        section.needs.push_back({std::string(*name), package->as_string()->get()});
    }
    return {};
}

Outcome read_parameters(Section& section, const toml::node& node) {
    if (!node.is_array() || !node.is_homogeneous<std::string>()) {
        return Problem{R"(expected ["name", ...])"};
    }
    for (const auto& name : *node.as_array()) section.parameters.push_back(name.as_string()->get());
    return {};
}

class Reader {
public:
    Reader(std::string_view text, const std::string& file) : index_(text), file_(file) {}

    Result<Source> read(const toml::table& root) {
        for (const auto& [key, node] : in_file_order(root)) {
            const auto done =
                *key == "pools" ? read_pools(*key, *node) : read_into(source_.common, *key, *node);
            if (!done) return done.problem();
        }
        return std::move(source_);
    }

private:
    Outcome read_pools(const toml::key& key, const toml::node& pools) {
        const Problem misshapen{"expected a table for each pool, headed [pools.NAME]"};
        if (!pools.is_table()) return misshapen.within(origin(key));
        for (const auto& [name, pool] : in_file_order(*pools.as_table())) {
            if (!pool->is_table() || name->empty()) return misshapen.within(origin(*name));
            Section& section = source_.pools.emplace_back(
                Section{.pool = std::string(*name), .origin = origin(*name)});
            for (const auto& [setting, node] : in_file_order(*pool->as_table())) {
                if (auto done = read_into(section, *setting, *node); !done) return done;
            }
        }
        return {};
    }

    Outcome read_into(Section& section, const toml::key& key, const toml::node& node) {
        const auto done = read_key(section, key, node, origin(key));
        return done ? done : done.problem().within(origin(key));
    }

    Outcome read_key(Section& section, std::string_view key, const toml::node& node,
                     const std::string& place) {
        if (key == "needs") return read_needs(section, node);
        if (key == "parameters") return read_parameters(section, node);
        const Setting* setting = find_setting(key);
        if (setting == nullptr && key != "command") return unknown_key(key);
        auto arguments = as_arguments(node, takes_text(setting), place);
        if (setting == nullptr) {
            if (!node.is_array() || !arguments || arguments->empty()) {
                return Problem{
                    R"(expected ["program", "argument", ...]; for one string, use shell)"};
            }
            section.command = std::move(*arguments);
            section.command_origin = place;
            return {};
        }
        if (setting->scope.of_supervisor() && !section.pool.empty()) {
            return Problem{
                "this is a setting of the supervisor; move it above the first [pools.NAME]"};
        }
        if (!setting->repeats() && !node.is_value()) return not_a_value();
        if (!arguments) return arguments.problem();
        for (std::string& argument : *arguments) {
            section.assignments.push_back({setting, std::move(argument), place});
        }
        return {};
    }

    Result<std::vector<std::string>> as_arguments(const toml::node& node, bool text,
                                                  const std::string& place) {
        std::vector<std::string> arguments;
        for (const auto& [prefix, item] : items_of(node)) {
            const auto argument = text ? as_text(*item, place) : as_argument(*item);
            if (!argument) return argument.problem();
            arguments.push_back(prefix + *argument);
        }
        return arguments;
    }

    // As a number, 1.10 would become 1.1. An integer loses nothing, and a program may need it in
    // decimal, so that keeps its value.
    Result<std::string> as_text(const toml::node& node, const std::string& place) {
        if (node.is_date() || node.is_time() || node.is_date_time()) {
            return Problem{"this is a TOML date or time; put it in quotation marks"};
        }
        auto value = as_argument(node);
        if (!node.is_number()) return value;
        std::string_view rest = index_.from(node.source().begin.line, node.source().begin.column);
        std::string written(rest.substr(0, rest.find_first_of(" \t\r\n,]}#")));
        std::erase(written, '_');
        if (node.is_floating_point()) return written;
        if (written != *value) {
            source_.warnings.push_back(
                fmt::format("{}: {} is passed on as {}; to keep it, put it in quotation marks",
                            place, written, *value));
        }
        return value;
    }

    [[nodiscard]] std::string origin(const toml::key& key) const {
        return fmt::format("{}:{}: {}", file_, key.source().begin.line, printable(key));
    }

    TextIndex index_;
    const std::string& file_;
    Source source_;
};

}  // namespace

Result<Source> read_toml(std::string_view text, const std::string& origin) {
    if (starts_as_utf16(text)) {
        return Problem{origin + ": the file is UTF-16; TOML must be saved as UTF-8"};
    }
    if (contains(text, "\r") && !contains(text, "\n")) {
        return Problem{origin + ": its lines end in CR alone; TOML needs LF or CRLF"};
    }
    if (const auto line = find_deep_key(text)) {
        return Problem{
            fmt::format("{}:{}: a key has more than {} parts between dots; if this is text, "
                        "put it in quotation marks",
                        origin, *line, most_key_parts)};
    }
    try {
        return Reader(text, origin).read(toml::parse(text));
    } catch (const toml::parse_error& error) {
        const std::size_t line = std::max<std::size_t>(1, error.source().begin.line);
        const auto lines = split(text, '\n');
        return Problem{fmt::format("{}:{}: {}, in {}", origin, line, printable(error.description()),
                                   quote(chomp(lines[std::min(line, lines.size()) - 1])))};
    }
}

}  // namespace procpool::config
