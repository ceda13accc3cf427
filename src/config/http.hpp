#pragma once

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

// One on each line that is not blank. A problem never quotes the text.
Result<std::vector<std::string>> parse_tokens(std::string_view text);
Result<std::vector<std::string>> read_tokens(const std::string& path);

// Reads the tokens, and refuses settings that do not go together.
Outcome complete_http(HttpSettings& http);

}  // namespace procpool::config
