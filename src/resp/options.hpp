#pragma once

#include <span>
#include <string>

#include "base/failure.hpp"
#include "lending/call.hpp"

namespace procpool::resp {

// Which options a command takes.
struct Allowed {
    bool checkout = false;  // WAIT, NOWAIT, KEY and PRIORITY; without a request, KEEP too.
    bool request = false;   // TIMEOUT, ID, PARAM and OFFER.
};

struct Options : lending::CallOptions {
    bool keeps_lease = false;
};

// Milliseconds, or FOREVER.
Result<Duration> parse_limit(std::string_view word, std::uint64_t least);

// From the words that follow a command's arguments.
Result<Options, Failure> parse_options(std::span<const std::string> words, Allowed allowed);

}  // namespace procpool::resp
