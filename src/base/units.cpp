#include "base/units.hpp"

#include <fmt/format.h>

#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <span>

#include "base/text.hpp"

namespace procpool {
namespace {

struct Unit {
    std::string_view name;
    std::uint64_t factor;
};

constexpr std::array<Unit, 6> time_units{{{"d", 86'400'000'000},
                                          {"h", 3'600'000'000},
                                          {"m", 60'000'000},
                                          {"s", 1'000'000},
                                          {"ms", 1'000},
                                          {"us", 1}}};
constexpr std::array<Unit, 4> size_units{{{"G", 1U << 30U}, {"M", mebibyte}, {"k", 1024}, {"", 1}}};

// A double holds every whole number up to here: 142 years, or 4 PiB.
constexpr double largest_quantity = 0x1p52;

// `same` says whether the text after the number names a unit.
template <class Same>
std::optional<std::uint64_t> parse_quantity(std::string_view text, std::span<const Unit> units,
                                            Same same) {
    if (text.empty() || text[0] < '0' || text[0] > '9') return std::nullopt;
    double number = 0;
    const auto [rest, error] =
        std::from_chars(text.begin(), text.end(), number, std::chars_format::fixed);
    if (error != std::errc{}) return std::nullopt;
    for (const Unit& unit : units) {
        const double value = number * static_cast<double>(unit.factor);
        if (same({rest, text.end()}, unit.name) && value <= largest_quantity) {
            return std::llround(value);
        }
    }
    return std::nullopt;
}

std::string format_quantity(std::uint64_t value, std::span<const Unit> units) {
    for (const Unit& unit : units) {
        if (value > 0 && value % unit.factor == 0) {
            return fmt::format("{}{}", value / unit.factor, unit.name);
        }
    }
    return "0";
}

}  // namespace

Result<std::uint64_t> parse_count(std::string_view text, std::uint64_t least, std::uint64_t most) {
    std::uint64_t value = 0;
    const auto [rest, error] = std::from_chars(text.begin(), text.end(), value);
    if (error == std::errc{} && rest == text.end() && value >= least && value <= most) return value;
    return Problem{fmt::format("{} is not a whole number from {} to {}", quote(text), least, most)};
}

Result<Duration> parse_duration(std::string_view text) {
    if (text == "forever") return forever;
    if (text == "0") return Duration::zero();
    const auto exactly = [](std::string_view a, std::string_view b) { return a == b; };
    if (const auto micros = parse_quantity(text, time_units, exactly)) return Duration(*micros);
    return Problem{quote(text) + " is not a duration; write 250ms, 5s, 2m, 1h or forever"};
}

Result<std::uint64_t> parse_size(std::string_view text) {
    if (const auto bytes = parse_quantity(text, size_units, same_word)) return *bytes;
    return Problem{quote(text) + " is not a size; write 100, 64k, 16M or 1G"};
}

std::string format_duration(Duration duration) {
    if (duration >= forever) return "forever";
    return format_quantity(static_cast<std::uint64_t>(duration.count()), time_units);
}

std::string format_size(std::uint64_t bytes) { return format_quantity(bytes, size_units); }

std::string roughly(std::chrono::duration<double> time) {
    if (time < 10ms) return fmt::format("{:.2f}ms", time / 1ms);
    if (time < 1s) return fmt::format("{:.0f}ms", time / 1ms);
    if (time < 2min) return fmt::format("{:.1f}s", time / 1s);
    if (time < 2h) return fmt::format("{:.0f}m", time / 1min);
    if (time < 48h) return fmt::format("{:.0f}h", time / 1h);
    return fmt::format("{:.0f}d", time / 24h);
}

}  // namespace procpool
