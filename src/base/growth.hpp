#pragma once

#include <string>
#include <string_view>

namespace procpool {

// Adds a piece to a message that is said to have `whole` bytes. Once a fair part has really come,
// the rest is believed, which saves copying it again and again.
inline void append_toward(std::string& message, std::string_view piece, std::size_t whole) {
    if (whole > message.capacity() && message.size() + piece.size() > whole / 8) {
        message.reserve(whole);
    }
    message += piece;
}

// The same for a message whose size is unknown, but at most `most`.
inline void append_within(std::string& message, std::string_view piece, std::size_t most) {
    const std::size_t size = message.size() + piece.size();
    if (size > message.capacity() && 2 * message.capacity() > most) {
        std::string grown;  // `reserve` on the message itself would double it.
        grown.reserve(most);
        message.swap(grown.append(message));
    }
    message += piece;
}

// What a growing message is charged. Room that it has not filled counts too, since the heap hands
// out the pages of earlier messages, which are resident.
inline std::size_t memory_taken(const std::string& message) {
    constexpr std::size_t page = 4096;
    return message.capacity() > page ? message.capacity() : message.size();
}

}  // namespace procpool
