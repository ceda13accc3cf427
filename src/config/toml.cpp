#include <fmt/core.h>
#include <toml++/toml.h>

#include <algorithm>

#include "base/text.hpp"
#include "config/source.hpp"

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

// A value as it would be written after its flag.
Result<std::string> as_argument(const toml::node& node) {
    if (const auto* text = node.as_string()) return text->get();
    if (const auto* flag = node.as_boolean()) return std::string(flag->get() ? "true" : "false");
    if (const auto* number = node.as_floating_point()) return fmt::format("{}", number->get());
    if (const auto* number = node.as_integer()) {
        const bool octal = number->flags() == toml::value_flags::format_as_octal;
        return octal ? fmt::format("0{:o}", number->get()) : fmt::format("{}", number->get());
    }
    return Problem{"expected a string, a number, true or false"};
}

// An array's items, or a table's entries as NAME=VALUE.
Result<std::vector<std::string>> as_arguments(const toml::node& node) {
    std::vector<std::pair<std::string, const toml::node*>> items;
    if (const auto* array = node.as_array()) {
        for (const auto& item : *array) items.emplace_back("", &item);
    } else if (const auto* table = node.as_table()) {
        for (const auto& [key, item] : *table) items.emplace_back(std::string(key) + "=", &item);
    } else {
        items.emplace_back("", &node);
    }
    std::vector<std::string> arguments;
    for (const auto& [prefix, item] : items) {
        const auto argument = as_argument(*item);
        if (!argument) return argument.problem();
        arguments.push_back(prefix + *argument);
    }
    return arguments;
}

Problem unknown_key(std::string_view key) {
    std::vector<std::string_view> known{"command", "pools"};
    for (const Setting& setting : settings_table()) known.push_back(setting.name);
    return {"unknown key" + suggest(key, known)};
}

Outcome read_key(Section& section, std::string_view key, const toml::node& node,
                 const std::string& origin) {
    const Setting* setting = find_setting(key);
    if (setting == nullptr && key != "command") return unknown_key(key);
    auto arguments = as_arguments(node);
    if (setting == nullptr) {
        if (!node.is_array() || !arguments || arguments->empty()) {
            return Problem{R"(expected ["program", "argument", ...]; for one string, use shell)"};
        }
        section.command = std::move(*arguments);
        section.command_origin = origin;
        return {};
    }
    if (setting->scope == Scope::supervisor && !section.pool.empty()) {
        return Problem{"this is a setting of the supervisor; move it above the first [pools.NAME]"};
    }
    if (!setting->repeats() && !node.is_value()) return as_argument(node).problem();
    if (!arguments) return arguments.problem();
    for (std::string& argument : *arguments) {
        section.assignments.push_back({setting, std::move(argument), origin});
    }
    return {};
}

class Reader {
public:
    explicit Reader(const std::string& file) : file_(file) {}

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

    Outcome read_into(Section& section, const toml::key& key, const toml::node& node) const {
        const auto done = read_key(section, key, node, origin(key));
        return done ? done : done.problem().within(origin(key));
    }

    [[nodiscard]] std::string origin(const toml::key& key) const {
        return fmt::format("{}:{}: {}", file_, key.source().begin.line, printable(key));
    }

    const std::string& file_;
    Source source_;
};

}  // namespace

Result<Source> read_toml(std::string_view text, const std::string& origin) {
    if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
        return Problem{origin + ": the file is UTF-16; TOML must be saved as UTF-8"};
    }
    try {
        return Reader(origin).read(toml::parse(text));
    } catch (const toml::parse_error& error) {
        const std::size_t line = std::max<std::size_t>(1, error.source().begin.line);
        const auto lines = split(text, '\n');
        return Problem{fmt::format("{}:{}: {}, in {}", origin, line, printable(error.description()),
                                   quote(chomp(lines[std::min(line, lines.size()) - 1])))};
    }
}

}  // namespace procpool::config
