#include "io/json.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

namespace procpool::io {
namespace {

using Json = nlohmann::ordered_json;

// JSON lets the controls U+007F to U+009F stand as they are, but a terminal would obey them.
std::string dump(const Json& json) {
    std::string out;
    for (const char c : json.dump(-1, ' ', false, Json::error_handler_t::replace)) {
        const auto byte = static_cast<unsigned char>(c);
        const bool c1 = byte <= 0x9f && out.ends_with('\xc2');
        if (c1) out.pop_back();
        if (c1 || byte == 0x7f) {
            out += fmt::format("\\u{:04x}", byte);
        } else {
            out += c;
        }
    }
    return out;
}

Json from_map(const Value& map) {
    Json object = Json::object();
    for (std::size_t i = 0; i + 1 < map.items.size(); i += 2) {
        const Value& value = map.items[i + 1];
        Json& field = object[map.items[i].text];
        if (value.type == Value::Type::text) field = value.text;
        if (value.type == Value::Type::integer) field = value.integer;
        if (value.type == Value::Type::array) field = Json::array();
        for (const Value& item : value.items) field.push_back(from_map(item));
    }
    return object;
}

Json from_fields(const Fields& fields) {
    Json object = Json::object();
    for (const auto& [key, value] : fields) {
        Json& field = object[std::string(key)];
        std::visit([&field](const auto& each) { field = each; }, value);
    }
    return object;
}

}  // namespace

std::string to_json(const Fields& fields) { return dump(from_fields(fields)); }

std::string report_to_json(const Fields& fields) {
    Json object = from_fields(fields);
    for (Json& field : object) {
        if (field.is_string() && field.get_ref<const std::string&>().empty()) field = nullptr;
    }
    return dump(object);
}

std::string map_to_json(const Value& map) { return dump(from_map(map)); }

std::string text_to_json(std::string_view text) { return dump(Json(text)); }

void append_json(std::string& out, std::string_view text) {
    const auto is_plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
    if (std::ranges::all_of(text, is_plain)) {
        out.append(1, '"').append(text) += '"';
    } else {
        out += text_to_json(text);
    }
}

}  // namespace procpool::io
