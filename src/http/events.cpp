#include "http/events.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/text.hpp"

namespace procpool::http {
namespace {

std::size_t memory_of(const Event& event) { return sizeof event + event.data.size(); }

// Appends to `out` until that has `most` bytes. Returns how much of `data` it took.
// A client ends a line at CR, LF or CRLF, so each of them must begin a new `data` field.
std::size_t encode_data(std::string& out, std::string_view data, std::size_t most) {
    std::size_t taken = 0;
    while (taken < data.size() && out.size() < most) {
        const std::string_view room = data.substr(taken, most - out.size());
        const auto end = std::ranges::find_if(room, [](char c) { return c == '\r' || c == '\n'; });
        out.append(room.begin(), end);
        taken += end - room.begin();
        if (end == room.end()) break;
        taken += data.substr(taken).starts_with("\r\n") ? 2 : 1;
        out += "\ndata: ";
    }
    return taken;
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

std::optional<Event> EventMaker::part(std::string bytes) {
    if (parts_ == Parts::lines) bytes.resize(chomp(bytes).size());
    if (parts_ == Parts::pieces) {
        bytes.insert(0, unfinished_);
        const std::size_t finished = bytes.size() - count_unfinished(bytes);
        unfinished_ = bytes.substr(finished);
        if (finished == 0) return std::nullopt;
        bytes.resize(finished);
    }
    return Event{.data = std::move(bytes)};
}

std::optional<Event> EventMaker::rest() {
    if (unfinished_.empty()) return std::nullopt;
    return Event{.data = std::exchange(unfinished_, {})};
}

void EventQueue::add(Event event) {
    held_ += memory_of(event);
    events_.push_back(std::move(event));
}

std::string EventQueue::encode(std::size_t most) {
    std::string out;
    while (!events_.empty() && out.size() < most) {
        const Event& event = events_.front();
        if (!encoded_) {
            if (!event.name.empty()) out.append("event: ").append(event.name).append("\n");
            out += "data: ";
        }
        const std::size_t before = encoded_.value_or(0);
        encoded_ = before + encode_data(out, std::string_view(event.data).substr(before), most);
        if (encoded_ != event.data.size()) break;
        out += "\n\n";
        held_ -= memory_of(event);
        events_.pop_front();
        encoded_.reset();
    }
    return out;
}

}  // namespace procpool::http
