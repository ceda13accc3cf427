#pragma once

#include <string>
#include <string_view>

namespace procpool::http {

// The parts of one reply as server-sent events.
class EventWriter {
public:
    enum class Parts {
        whole,
        lines,   // Each ends in a newline that is not its own.
        pieces,  // They were cut wherever a read ended.
    };
    // A client ignores it.
    static constexpr std::string_view comment = ":\n\n";

    explicit EventWriter(Parts parts) : parts_(parts) {}

    // One event, whatever the part holds; or none, if it is only the start of a character.
    std::string part(std::string_view bytes);
    // The event that ends the stream.
    std::string last(std::string_view name, std::string_view data);

private:
    Parts parts_;
    std::string unfinished_;  // The start of a character or of a CRLF, for the next event.
};

}  // namespace procpool::http
