#include "protocol/reply_reader.hpp"

#include <algorithm>
#include <charconv>

namespace procpool {

const Value& Value::operator[](std::string_view key) const {
    static const Value missing;
    for (std::size_t i = 0; i + 1 < items.size(); i += 2) {
        if (items[i].text == key) return items[i + 1];
    }
    return missing;
}

namespace protocol {
namespace {

constexpr int deepest = 8;
constexpr std::size_t longest_line = 1U << 20U;

enum class Parsed { whole, partial, malformed };

Parsed parse(std::string_view& input, Value& value, int depth);

Parsed parse_text(std::string_view& input, Value& value, std::size_t size) {
    if (input.size() < size + 2) return Parsed::partial;
    if (input.substr(size, 2) != "\r\n") return Parsed::malformed;
    value.type = Value::Type::text;
    value.text = input.substr(0, size);
    input.remove_prefix(size + 2);
    return Parsed::whole;
}

Parsed parse_array(std::string_view& input, Value& value, std::size_t size, int depth) {
    value.type = Value::Type::array;
    value.items.reserve(std::min<std::size_t>(size, 8));  // The rest may never come.
    while (value.items.size() < size) {
        const Parsed item = parse(input, value.items.emplace_back(), depth + 1);
        if (item != Parsed::whole) return item;
    }
    return Parsed::whole;
}

// An attribute of RESP3: so many fields, and then the error that they belong to.
Parsed parse_explained(std::string_view& input, Value& value, std::size_t fields, int depth) {
    const Parsed parsed = parse_array(input, value, 2 * fields, depth);
    return parsed == Parsed::whole ? parse(input, value, depth + 1) : parsed;
}

Parsed parse(std::string_view& input, Value& value, int depth) {
    if (input.empty()) return Parsed::partial;
    const char type = input[0];
    if (std::string_view("+-:$*|").find(type) == std::string_view::npos || depth > deepest) {
        return Parsed::malformed;
    }
    const std::size_t end = input.substr(0, longest_line).find("\r\n");
    if (end == std::string_view::npos) {
        return input.size() < longest_line ? Parsed::partial : Parsed::malformed;
    }
    const std::string_view line = input.substr(1, end - 1);
    input.remove_prefix(end + 2);
    if (type == '+' || type == '-') {
        value.type = type == '+' ? Value::Type::text : Value::Type::error;
        value.text = line;
        return Parsed::whole;
    }
    std::int64_t number = 0;
    const auto [rest, error] = std::from_chars(line.begin(), line.end(), number);
    if (error != std::errc{} || rest != line.end()) return Parsed::malformed;
    if (type == ':') {
        value.type = Value::Type::integer;
        value.integer = number;
        return Parsed::whole;
    }
    if (number < 0) return Parsed::whole;
    const auto size = static_cast<std::size_t>(number);
    if (type == '|') return parse_explained(input, value, size, depth);
    return type == '$' ? parse_text(input, value, size) : parse_array(input, value, size, depth);
}

}  // namespace

Result<std::optional<Value>> read_reply(std::string_view& input) {
    std::string_view rest = input;
    Value value;
    const Parsed parsed = parse(rest, value, 0);
    if (parsed == Parsed::malformed) return Problem{"the reply is not RESP"};
    if (parsed == Parsed::partial) return std::optional<Value>();
    input = rest;
    return std::optional(std::move(value));
}

}  // namespace protocol
}  // namespace procpool
