#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/try/subject.hpp"

namespace procpool::cli {

// Each set of flags by which a pool could tell where all these outputs end, the strictest first.
// There is an output for each sample. None is empty, and no two samples are the same.
std::vector<FlagList> find_reply_ends(const Texts& samples, const Texts& outputs);

// The reply that a pool would make of an output. None, unless that is exactly one reply.
std::optional<std::string> as_reply(const protocol::Framing& framing, std::string_view output);

// An expression that matches this text.
std::string as_regex(std::string_view text);

}  // namespace procpool::cli
