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

}  // namespace procpool
