#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>

#include "base/text.hpp"
#include "config/settings.hpp"
#include "config/table.hpp"

namespace procpool::config {

// The text given for a setting. Each method reads it as one type, into a field of the settings.
// Empty text unsets a setting that has no default, which is how a flag undoes part of a preset.
class Argument {
public:
    Argument(const Setting& setting, std::string text)
        : setting_(setting), text_(std::move(text)) {}

    [[nodiscard]] const std::string& raw() const { return text_; }

    Outcome boolean(bool& field) const;
    Outcome count(std::size_t& field, std::size_t most, std::size_t least = 0) const;
    Outcome size(std::size_t& field, std::size_t least, std::size_t most) const;
    Outcome duration(Duration& field) const;
    Outcome duration(std::optional<Duration>& field) const;
    Outcome timeout(Duration& field) const;  // A duration above zero.
    Outcome path(std::string& field) const;
    Outcome paths(std::vector<std::string>& field) const;  // Adds one. Empty text clears them.
    Outcome text(std::string& field) const;
    Outcome marker(std::string& field) const;
    Outcome request(std::optional<std::string>& field) const;
    Outcome regex(std::optional<Regex>& field) const;
    Outcome last_line(protocol::Framing& framing) const;
    Outcome address(Address& field, Result<Address> (*parse)(const std::string&)) const;
    Outcome function(std::optional<Function>& field) const;
    Outcome signal(int& field) const;
    Outcome statuses(std::bitset<256>& field) const;
    Outcome mode(mode_t& field) const;
    Outcome group(std::optional<gid_t>& field) const;
    Outcome user(std::optional<User>& field) const;
    Outcome variable(std::map<std::string, std::string>& field) const;
    Outcome rlimit(std::map<int, rlim_t>& field) const;

    // The enumerators are in the order of the choices in the setting's metavar.
    template <class Enum> Outcome choice(Enum& field) const {
        const auto choices = split(setting_.metavar, '|');
        const auto found = std::ranges::find(choices, text_);
        if (found == choices.end()) {
            return Problem{quote(text_) + " is not one of " + std::string(setting_.metavar)};
        }
        field = static_cast<Enum>(found - choices.begin());
        return {};
    }

private:
    const Setting& setting_;
    std::string text_;
};

}  // namespace procpool::config
