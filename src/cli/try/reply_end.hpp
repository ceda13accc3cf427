#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/try/subject.hpp"

namespace procpool::cli {

// How a pool can tell where each reply of a program ends.
struct ReplyEnd {
    FlagList flags;
    std::string description;  // It follows "Each reply ".
    std::string caveat;       // What a request that is unlike the samples would do.
};

// Those that fit all that it printed for each sample, the strictest first. No output is empty, and
// no two samples were the same.
std::vector<ReplyEnd> find_reply_ends(const std::vector<std::string>& samples,
                                      const std::vector<std::string>& outputs);

// The replies that a pool would make of the outputs. None, unless each is exactly one reply.
std::optional<std::vector<std::string>> as_replies(const protocol::Framing& framing,
                                                   const std::vector<std::string>& outputs);

// An expression that matches this text.
std::string as_regex(std::string_view text);

}  // namespace procpool::cli
