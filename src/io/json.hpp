#pragma once

#include <string>

#include "io/log.hpp"
#include "procpool/value.hpp"

// One line of JSON, without its newline. Bytes that are not UTF-8 become U+FFFD.
namespace procpool::io {

std::string to_json(const Fields& fields);

// The same, but empty text is null.
std::string report_to_json(const Fields& fields);

// From a map, in which an array is an array of maps.
std::string map_to_json(const Value& map);

// A string, which is one in TOML too.
std::string text_to_json(std::string_view text);
// The same, and quicker for plain text.
void append_json(std::string& out, std::string_view text);

}  // namespace procpool::io
