#include "config/warnings.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "base/regex_shape.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace procpool::config {
namespace {

using Warning = std::optional<std::string>;
using Words = std::vector<std::string_view>;

bool is_among(std::string_view word, const Words& words) {
    return std::ranges::find(words, word) != words.end();
}

Warning about_path(std::string_view path) {
    const auto instead = [&](std::string_view advice) {
        return fmt::format("{} is taken for a relative path; {}", quote(path), advice);
    };
    if (path.starts_with("~/")) return instead("only a shell expands ~, so write the path in full");
    for (const std::string_view scheme : {"unix://", "unix:", "tcp://", "http://", "file://"}) {
        if (!path.starts_with(scheme)) continue;
        std::string_view rest = path.substr(scheme.size());
        if (rest.ends_with('/')) rest.remove_suffix(1);
        return instead(fmt::format("did you mean {}?", printable(rest)));
    }
    return std::nullopt;
}

Warning about_address(std::string_view address) {
    const bool numbers = std::ranges::count(address, '.') == 3 &&
                         address.find_first_not_of("0123456789.") == std::string_view::npos;
    if (address != "localhost" && !numbers) return about_path(address);
    return fmt::format("{} is taken for a relative path; did you mean {}:PORT?", quote(address),
                       address);
}

// A number with no unit, which is too small to have been meant as bytes.
Warning about_size(std::string_view size, std::size_t least_likely) {
    const auto bytes = parse_count(size, 1, least_likely - 1);
    if (!bytes) return std::nullopt;
    const char unit = *bytes < 64 * kibibyte ? 'M' : 'k';
    return fmt::format("{0} is {0} bytes; did you mean {0}{1}?", size, unit);
}

// The shell's ulimit counts these in kibibytes.
Warning about_rlimit(std::string_view limit) {
    const auto pair = split(limit, '=');
    const auto is = [&](std::string_view name) { return same_word(pair.front(), name); };
    const std::size_t least_likely = is("as") || is("data") ? mebibyte : 64 * kibibyte;
    const bool of_memory = is("as") || is("data") || is("stack");
    if (!of_memory || !parse_count(pair.back(), 1, least_likely - 1)) return std::nullopt;
    return fmt::format("{0} is {1} bytes; did you mean {1}k or {1}M?", limit, pair.back());
}

Warning about_regex(std::string_view pattern) {
    const auto shape =
        shape_of(expand(pattern, {{protocol::nonce_placeholder, protocol::stand_in_nonce}}));
    if (!shape) return std::nullopt;
    if (const char letter = shape->idle_escape; letter != 0) {
        return fmt::format("in a POSIX expression, \\{0} is only the letter {0}{1}", letter,
                           letter == 'd' ? "; did you mean [0-9]?" : "");
    }
    if (!shape->slow()) return std::nullopt;
    return fmt::format("only the first {} of a line are searched, since the expression {}",
                       format_size(Regex::longest_slow_search),
                       shape->has_back_reference
                           ? "has a back-reference"
                           : "has both large counts and * or +; begin it with ^ if you can");
}

// Other programs have placeholders of this form too, so only a likely slip is named.
Warning about_placeholders(std::string_view text, const Words& filled) {
    constexpr std::size_t longest_name = 8;
    for (std::size_t at = 0; (at = text.find("%{", at)) != std::string_view::npos;) {
        at += 2;
        const std::size_t size = text.substr(at, longest_name + 1).find('}');
        const std::string_view name = text.substr(at, size);
        if (size == std::string_view::npos || size < 3 || is_among(name, filled)) continue;
        const std::string advice = suggest(name, filled);
        if (advice.empty() && name != "nonce" && name != "status") continue;
        return fmt::format("%{{{}}} is not replaced here{}", printable(name), advice);
    }
    return std::nullopt;
}

Warning about_worker_text(std::string_view text) {
    return about_placeholders(text, {"slot", "index", "dir", "socket", "port"});
}

Warning about(const Setting& setting, std::string_view value) {
    const std::string_view name = setting.name;
    if (setting.metavar == "ADDRESS") return about_address(value);
    if (setting.metavar == "PATH") return about_path(value);
    if (name == "max-memory" || name == "memory-limit") return about_size(value, mebibyte);
    if (name == "max-request" || name == "max-reply") return about_size(value, 65);
    if (name == "rlimit") return about_rlimit(value);
    if (name == "shell" || name == "env") return about_worker_text(value);
    if (name == "suffix") return about_placeholders(value, {"nonce"});
    if (name == "until") return about_placeholders(value, {"nonce", "status"});
    if (setting.metavar == "REGEX") return about_regex(value);
    return std::nullopt;
}

// What a value replaces, if two of them look as though they add up. Nobody expects that of a
// number or a choice, and giving one of those twice is a usual way to override it.
std::optional<std::string> slot_of(const Setting& setting, std::string_view value) {
    const std::string_view metavar = setting.metavar;
    if (is_among(metavar, {"", "N", "DURATION", "SIZE", "MODE"}) || contains(metavar, "|") ||
        setting.adds_up()) {
        return std::nullopt;
    }
    if (!setting.repeats()) return std::string(setting.name);
    return fmt::format("{} {}", setting.name, value.substr(0, value.find('=')));
}

void look_through(const Section& section, std::vector<std::string>& warnings) {
    const auto note = [&](const std::string& origin, const Warning& warning) {
        if (warning) warnings.push_back(origin + ": " + *warning);
    };
    for (const std::string& word : section.command) {
        note(section.command_origin.empty() ? "the program" : section.command_origin,
             about_worker_text(word));
    }
    std::map<std::string, std::string_view> earlier;
    for (const auto& [setting, value, origin] : section.assignments) {
        note(origin, about(*setting, value));
        const auto slot = slot_of(*setting, value);
        const std::string_view before = slot ? std::exchange(earlier[*slot], value) : "";
        if (before.empty() || value.empty() || before == value) continue;
        const bool names_pool =
            is_among(setting->name, {"shell", "function", "preset", "gateway", "listen"});
        // A variable's value may be a secret.
        const std::string lost =
            setting->repeats() ? "the earlier " + printable(before.substr(0, before.find('=')))
                               : quote(before);
        note(origin, fmt::format("only the last counts, so {} is ignored{}", lost,
                                 names_pool ? "; to begin another pool, give --pool" : ""));
    }
}

}  // namespace

std::vector<std::string> find_warnings(const Settings& settings) {
    std::vector<std::string> warnings;
    for (const PoolSettings& pool : settings.pools) {
        const pool::Traits& traits = pool.rules.traits;
        if (!settings.supervisor.http.address || traits.batch == 1 || traits.mixes_clients)
            continue;
        warnings.push_back(fmt::format(
            "pool {}: calls over HTTP will not be batched, since a loop's batch holds the calls of "
            "one connection only; serve it as a --function, or give --trust-replies",
            pool.name));
    }
    return warnings;
}

std::vector<std::string> find_warnings(const Source& source) {
    std::vector<std::string> warnings = source.warnings;
    look_through(source.common, warnings);
    for (const Section& section : source.pools) look_through(section, warnings);
    return warnings;
}

}  // namespace procpool::config
