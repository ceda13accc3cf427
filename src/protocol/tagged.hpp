#pragma once

#include <optional>
#include <string>
#include <string_view>

// The `tagged` framing. A message is a line, KIND or KIND LENGTH, and then that many bytes.
namespace procpool::protocol {

std::string call_header(std::size_t length);
std::string batch_header(std::size_t count);

// Turns what a worker answers, however it is split, into messages.
class TaggedReader {
public:
    enum class Step { more, ready, part, reply, error, malformed, too_large };

    // Uses input up to the end of the next message, which may have `longest` bytes. A byte that no
    // message can go on with is `malformed` at once.
    Step feed(std::string_view& input, std::size_t longest);
    // The bytes of that message, or the line that was refused.
    std::string take();

private:
    Step feed_header(std::string_view& input, std::size_t longest);

    std::string header_;
    std::optional<Step> kind_;  // Once the header is complete.
    std::size_t length_ = 0;
    std::string bytes_;
};

}  // namespace procpool::protocol
