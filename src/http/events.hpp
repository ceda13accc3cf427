#pragma once

#include <list>
#include <optional>
#include <string>
#include <string_view>

// Server-sent events.
namespace procpool::http {

struct Event {
    std::string_view name{};  // A literal. Empty for a part.
    std::string data{};
};

// Turns the parts of one reply into events.
class EventMaker {
public:
    enum class Parts {
        whole,
        lines,   // Each ends in a newline that is not its own.
        pieces,  // They were cut wherever a read ended.
    };

    explicit EventMaker(Parts parts) : parts_(parts) {}

    // One event, whatever the part holds; or none, if it is only the start of a character.
    std::optional<Event> part(std::string bytes);
    // What was held back, once no more parts will come.
    std::optional<Event> rest();

private:
    Parts parts_;
    std::string unfinished_;  // The start of a character or of a CRLF, for the next event.
};

// Events on their way out. Encoding makes a newline seven bytes, so it is done a slice at a time.
class EventQueue {
public:
    // A client ignores it.
    static constexpr std::string_view comment = ":\n\n";

    void add(Event event);
    // Takes the next bytes of the stream: about `most`, or all that there are.
    std::string encode(std::size_t most);

    [[nodiscard]] bool empty() const { return events_.empty(); }
    // The memory that it takes.
    [[nodiscard]] std::size_t held() const { return held_; }

private:
    std::list<Event> events_;
    std::size_t held_ = 0;
    std::optional<std::size_t> encoded_;  // Of the first event's data, once that event is begun.
};

}  // namespace procpool::http
