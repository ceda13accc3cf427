#include "config/argument.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <grp.h>
#include <pwd.h>
#include <unistd.h>

#include <charconv>
#include <cstring>

#include "base/units.hpp"
#include "config/function.hpp"

namespace procpool::config {
namespace {

template <class Field, class T> Outcome store(Field& field, Result<T> result) {
    if (!result) return result.problem();
    field = std::move(*result);
    return {};
}

template <class Field> Outcome unset(Field& field) {
    field = Field();
    return {};
}

Result<std::pair<std::string, std::string>> split_pair(const std::string& text) {
    const std::size_t equals = text.find('=');
    if (equals == 0 || equals == std::string::npos) {
        return Problem{quote(text) + " is not NAME=VALUE"};
    }
    return std::pair(text.substr(0, equals), text.substr(equals + 1));
}

std::optional<id_t> numeric_id(const std::string& text) {
    const auto number = parse_count(text, 0, static_cast<id_t>(-2));
    return number ? std::optional(static_cast<id_t>(*number)) : std::nullopt;
}

// Calls getpwnam_r or one of its like, since a reload reads settings on a thread of its own.
// The entry's strings are in `storage`.
template <class Entry, class Key, class Lookup>
std::optional<Entry> look_up(Lookup lookup, Key key, std::vector<char>& storage) {
    Entry entry{};
    Entry* found = nullptr;
    storage.resize(kibibyte);
    while (lookup(key, &entry, storage.data(), storage.size(), &found) == ERANGE) {
        storage.resize(2 * storage.size());
    }
    return found == nullptr ? std::nullopt : std::optional(entry);
}

std::vector<gid_t> groups_of(const User& user) {
    int count = 0;
    ::getgrouplist(user.name.c_str(), user.gid, nullptr, &count);
    std::vector<gid_t> groups(static_cast<std::size_t>(count), user.gid);
    ::getgrouplist(user.name.c_str(), user.gid, groups.data(), &count);
    return groups;
}

}  // namespace

Outcome Argument::boolean(bool& field) const {
    if (text_ != "true" && text_ != "false") return Problem{quote(text_) + " is not true or false"};
    field = text_ == "true";
    return {};
}

Outcome Argument::count(std::size_t& field, std::size_t most, std::size_t least) const {
    return store(field, parse_count(text_, least, most));
}

Outcome Argument::size(std::size_t& field, std::size_t least, std::size_t most) const {
    const auto bytes = parse_size(text_);
    if (bytes && (*bytes < least || *bytes > most)) {
        return Problem{
            fmt::format("{} is not from {} to {}", text_, format_size(least), format_size(most))};
    }
    return store(field, bytes);
}

Outcome Argument::duration(Duration& field) const { return store(field, parse_duration(text_)); }

Outcome Argument::duration(std::optional<Duration>& field) const {
    return text_.empty() ? unset(field) : duration(field.emplace());
}

Outcome Argument::timeout(Duration& field) const {
    const auto length = parse_duration(text_);
    if (length && *length < 1ms) return Problem{"the least is 1ms; for no limit, write forever"};
    return store(field, length);
}

Outcome Argument::path(std::string& field) const {
    field = text_;
    return {};
}

Outcome Argument::paths(std::vector<std::string>& field) const {
    if (contains(text_, std::string_view("\0", 1))) return Problem{"a path cannot contain NUL"};
    text_.empty() ? field.clear() : field.push_back(text_);
    return {};
}

Outcome Argument::text(std::string& field) const { return store(field, unescape(text_)); }

Outcome Argument::marker(std::string& field) const {
    if (auto read = text(field); !read) return read;
    const std::size_t at = field.find(protocol::status_placeholder);
    if (at == std::string::npos) return {};
    const std::string rest = expand(field.substr(at + protocol::status_placeholder.size()),
                                    {{protocol::nonce_placeholder, protocol::stand_in_nonce}});
    if (contains(rest, protocol::status_placeholder)) return Problem{"%{status} is given twice"};
    if (at == 0 || rest.empty() || (rest[0] >= '0' && rest[0] <= '9')) {
        return Problem{R"(%{status} needs text before it, and text after it that does not begin )"
                       R"(with a digit or %{nonce}, as in 'END %{status}\n')"};
    }
    return {};
}

Outcome Argument::request(std::optional<std::string>& field) const {
    return text_.empty() ? unset(field) : store(field, unescape(text_));
}

Outcome Argument::regex(std::optional<Regex>& field) const {
    return text_.empty() ? unset(field) : store(field, Regex::compile(text_));
}

Outcome Argument::last_line(protocol::Framing& framing) const {
    framing.until_line = text_;
    const std::string pattern =
        expand(text_, {{protocol::nonce_placeholder, protocol::stand_in_nonce}});
    auto compiled = Argument(setting_, pattern).regex(framing.last_line);
    if (compiled || pattern == text_) return compiled;
    return compiled.problem().within("with a number for %{nonce}");
}

Outcome Argument::address(Address& field, Result<Address> (*parse)(const std::string&)) const {
    if (text_.empty()) return unset(field);
    const auto parsed = parse(text_);
    if (parsed && parsed->port() == "0") return Problem{"the port must not be 0"};
    return store(field, parsed);
}

Outcome Argument::function(std::optional<Function>& field) const {
    return store(field, parse_function(text_));
}

Outcome Argument::statuses(std::bitset<256>& field) const {
    field.reset();
    for (const std::string_view word : split(text_.empty() ? std::string_view("0") : text_, ',')) {
        const auto status = parse_count(trim(word), 0, field.size() - 1);
        if (!status) return status.problem();
        field.set(*status);
    }
    return {};
}

Outcome Argument::mode(mode_t& field) const {
    const char* end = text_.data() + text_.size();
    const auto [rest, error] = std::from_chars(text_.data(), end, field, 8);
    if (error == std::errc{} && rest == end && field <= 0777) return {};
    return Problem{quote(text_) + " is not an octal mode such as 0660"};
}

Outcome Argument::group(std::optional<gid_t>& field) const {
    if (text_.empty()) return unset(field);
    std::vector<char> storage;
    const auto entry = look_up<::group>(::getgrnam_r, text_.c_str(), storage);
    field = entry ? entry->gr_gid : numeric_id(text_);
    if (!field) return Problem{"there is no group " + quote(text_)};
    return {};
}

Outcome Argument::user(std::optional<User>& field) const {
    if (text_.empty()) return unset(field);
    const std::string name = text_.substr(0, text_.find(':'));
    std::optional<gid_t> gid;
    if (name.size() < text_.size()) {
        if (auto found = Argument(setting_, text_.substr(name.size() + 1)).group(gid); !found)
            return found;
    }
    const auto id = numeric_id(name);
    std::vector<char> storage;
    const auto entry = id ? look_up<passwd>(::getpwuid_r, *id, storage)
                          : look_up<passwd>(::getpwnam_r, name.c_str(), storage);
    if (!entry && !id) return Problem{"there is no user " + quote(name)};
    // A bare number has the group of the same number: root's would give it too much.
    User user = entry ? User{entry->pw_name, entry->pw_dir, entry->pw_uid, entry->pw_gid, {}}
                      : User{name, "/", *id, *id, {}};
    if (user.uid == ::geteuid() && gid.value_or(::getegid()) == ::getegid()) return unset(field);
    if (::geteuid() != 0) return Problem{"only root can run workers as another user"};
    user.gid = gid.value_or(user.gid);
    user.groups = entry && !gid ? groups_of(user) : std::vector{user.gid};
    field = std::move(user);
    return {};
}

Outcome Argument::signal(int& field) const {
    std::string_view name = text_;
    if (same_word(name.substr(0, 3), "SIG")) name.remove_prefix(3);
    for (int number = 1; number < SIGRTMIN; ++number) {
        const char* known = ::sigabbrev_np(number);
        if (known != nullptr && same_word(known, name)) return store(field, Result(number));
    }
    return Problem{quote(text_) + " is not the name of a signal, such as TERM, INT or QUIT"};
}

Outcome Argument::variable(std::map<std::string, std::string>& field) const {
    const auto pair = split_pair(text_);
    if (!pair) return pair.problem();
    field[pair->first] = pair->second;
    return {};
}

Outcome Argument::rlimit(std::map<int, rlim_t>& field) const {
    static const std::map<std::string_view, int> resources{
        {"as", RLIMIT_AS},         {"core", RLIMIT_CORE},   {"cpu", RLIMIT_CPU},
        {"data", RLIMIT_DATA},     {"fsize", RLIMIT_FSIZE}, {"memlock", RLIMIT_MEMLOCK},
        {"nofile", RLIMIT_NOFILE}, {"nproc", RLIMIT_NPROC}, {"stack", RLIMIT_STACK}};
    const auto pair = split_pair(text_);
    if (!pair) return pair.problem();
    std::vector<std::string_view> names;
    for (const auto& [name, resource] : resources) {
        names.push_back(name);
        if (!same_word(name, pair->first)) continue;
        if (pair->second == "unlimited") return store(field[resource], Result(RLIM_INFINITY));
        return store(field[resource], resource == RLIMIT_CPU
                                          ? parse_count(pair->second, 0, 1U << 31U)
                                          : parse_size(pair->second));
    }
    return Problem{fmt::format("{} is not one of {}", quote(pair->first), fmt::join(names, ", "))};
}

}  // namespace procpool::config
