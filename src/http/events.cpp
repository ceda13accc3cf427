#include "http/events.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/text.hpp"

namespace procpool::http {
namespace {

// A client ends a line at CR, LF or CRLF, so each of them must begin a new `data` field.
std::string encode(std::string_view data) {
    std::string event = "data: ";
    while (true) {
        const auto end = std::ranges::find_if(data, [](char c) { return c == '\r' || c == '\n'; });
        event.append(data.begin(), end);
        if (end == data.end()) return event += "\n\n";
        data = {end, data.end()};
        data.remove_prefix(data.starts_with("\r\n") ? 2 : 1);
        event += "\ndata: ";
    }
}

std::size_t count_unfinished(std::string_view bytes) {
    if (bytes.ends_with('\r')) return 1;
    for (std::size_t count = 1; count <= std::min<std::size_t>(3, bytes.size()); ++count) {
        const char byte = bytes[bytes.size() - count];
        if (continues_character(byte)) continue;
        const auto length = std::countl_one(static_cast<unsigned char>(byte));
        return std::cmp_greater(length, count) ? count : 0;
    }
    return 0;
}

}  // namespace

std::string EventWriter::part(std::string_view bytes) {
    if (parts_ == Parts::lines) return encode(chomp(bytes));
    if (parts_ == Parts::whole) return encode(bytes);
    unfinished_ += bytes;
    const std::size_t finished = unfinished_.size() - count_unfinished(unfinished_);
    if (finished == 0) return {};
    std::string event = encode(std::string_view(unfinished_).substr(0, finished));
    unfinished_ = unfinished_.substr(finished);
    return event;
}

std::string EventWriter::last(std::string_view name, std::string_view data) {
    std::string events = unfinished_.empty() ? "" : encode(std::exchange(unfinished_, {}));
    return events.append("event: ").append(name).append("\n").append(encode(data));
}

}  // namespace procpool::http
