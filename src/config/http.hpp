#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "config/settings.hpp"

// The settings of the HTTP door.
namespace procpool::config {

// Empty text empties the list.
Outcome add_origin(std::vector<std::string>& origins, std::string_view text);

// Empty text stands for the usual type.
Outcome set_reply_type(std::string& type, std::string_view text);
std::string_view reply_type(const PoolSettings& pool);

struct ProbeTarget {
    std::string host;
    std::string path;
};
// Of --probe-http: a path, or a URL whose host only goes into the request. None if it is neither.
std::optional<ProbeTarget> parse_probe_target(std::string_view text);

// One on each line that is not blank. A problem never quotes the text.
Result<std::vector<Token>> parse_tokens(std::string_view text);
Result<std::vector<Token>> read_tokens(const std::string& path);

// Reads the tokens, and refuses settings that do not go together.
Outcome complete_http(HttpSettings& http);

}  // namespace procpool::config
