#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/result.hpp"
#include "base/time.hpp"

namespace procpool {

constexpr std::size_t kibibyte = 1024;
constexpr std::size_t mebibyte = 1024 * kibibyte;

// Decimal digits, from `least` to `most`.
Result<std::uint64_t> parse_count(std::string_view text, std::uint64_t least, std::uint64_t most);

// `250ms`, `1.5s`, `2m`, `1h`, `7d`, `0` or `forever`.
Result<Duration> parse_duration(std::string_view text);

// `100`, `64k`, `16M` or `1.5G`, in powers of 1024.
Result<std::uint64_t> parse_size(std::string_view text);

// Exact, in the largest unit that divides the value.
std::string format_duration(Duration duration);
std::string format_size(std::uint64_t bytes);

// For a time that was measured, as in `0.25ms`, `40ms`, `2.5s` or `3h`.
std::string roughly(std::chrono::duration<double> time);

}  // namespace procpool
