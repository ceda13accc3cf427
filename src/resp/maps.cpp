#include "resp/maps.hpp"

#include <fmt/format.h>

namespace procpool::resp {

void write_map(protocol::Writer& out, const io::Fields& fields) {
    out.map(fields.size());
    for (const auto& [key, value] : fields) {
        const auto* text = std::get_if<std::string>(&value);
        out.text(key);
        text != nullptr ? out.text_or_null(*text) : out.integer(std::get<std::int64_t>(value));
    }
}

void write_maps(protocol::Writer& out, const std::vector<io::Fields>& maps) {
    out.array(maps.size());
    for (const io::Fields& each : maps) write_map(out, each);
}

std::string encode_event(const io::Fields& fields, protocol::Version version) {
    std::string bytes;
    protocol::Writer out(bytes, version);
    write_map(out, fields);
    return bytes;
}

std::string encode_lost_events(std::int64_t count, protocol::Version version) {
    const std::string message = fmt::format("{} events came too fast for this reader", count);
    auto fields = io::fields_of({.level = io::Level::warn, .event = "lost", .message = message});
    fields.emplace_back("count", count);
    return encode_event(fields, version);
}

}  // namespace procpool::resp
