#pragma once

#include <string>
#include <vector>

#include "config/needs.hpp"
#include "config/table.hpp"

namespace procpool::config {

struct Assignment {
    const Setting* setting;
    std::string value;
    std::string origin;  // For messages: `--size`, or `pools.toml:3: size`.
};

// What one source says about one pool, or about all.
struct Section {
    std::string pool;
    std::vector<Assignment> assignments{};
    std::vector<std::string> command{};
    std::vector<Need> needs{};
    std::vector<std::string> parameters{};
    // Where in a file it begins, and where its command stands.
    std::string origin{};
    std::string command_origin{};
};

// A command line, a TOML file or a preset, before its values are read.
struct Source {
    Section common;
    std::vector<Section> pools;
    std::vector<std::string> warnings{};  // About how it was written.
};

// The text of a TOML file. `origin` names it in messages.
Result<Source> read_toml(std::string_view text, const std::string& origin);

// A command line, given flag by flag in order.
class Flags {
public:
    void add(const Setting& setting, std::string value) {
        Section& section = setting.scope.of_supervisor() ? source_.common : current();
        section.assignments.push_back(
            {&setting, std::move(value), "--" + std::string(setting.name)});
    }
    void begin_pool(std::string name) { source_.pools.push_back({std::move(name)}); }
    void set_command(std::vector<std::string> command) { current().command = std::move(command); }
    void warn(std::string warning) { source_.warnings.push_back(std::move(warning)); }

    [[nodiscard]] const Source& source() const { return source_; }

private:
    Section& current() { return source_.pools.empty() ? source_.common : source_.pools.back(); }

    Source source_;
};

}  // namespace procpool::config
