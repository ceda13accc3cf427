#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// The `tagged` framing. A message is the line KIND NUMBER LENGTH, and then that many bytes. The
// number names the call.
namespace procpool::protocol {

// What a worker says of itself as it becomes ready.
struct Greeting {
    bool parameters = false;
    bool concurrent = false;
    // Only procpool's own runners say these, since they need its shared memory.
    bool stacks = false;
    bool thread_stacks = false;
    bool in_turn = false;  // It writes each answer before it begins the next call.
    bool large_messages = false;
};

std::string tagged_header(std::string_view kind, std::uint64_t number, std::size_t length);

// Turns what a worker writes, however it is split, into messages.
class TaggedReader {
public:
    enum class Step {
        more,
        ready,
        part,
        reply,
        error,
        batch_error,
        reject,
        type,
        hint,
        // Only from procpool's own runners.
        reply_in_memory,  // Its bytes are the reply's length.
        printed,          // The call has written to stderr, and that may be unread.
        skipped,          // The call was sent ahead, and will never begin.
        // Nothing can follow these.
        malformed,
        too_large,
    };

    // Uses input up to the end of the next message. That may have `longest` bytes, or if it is no
    // piece of a reply, `longest_text`, should that be more. A byte that no message can go on with
    // is `malformed` at once.
    Step feed(std::string_view& input, std::size_t longest, std::size_t longest_text = 0);
    // The bytes of that message, or the line that was refused.
    std::string take();
    [[nodiscard]] std::uint64_t number() const { return number_; }
    [[nodiscard]] const Greeting& greeting() const { return greeting_; }

private:
    Step feed_header(std::string_view& input, std::size_t longest, std::size_t longest_text);
    Step judge(std::string_view header);
    Step judge_greeting(std::string_view header);

    Greeting greeting_;
    std::string header_;
    std::optional<Step> kind_;  // Once the header is complete.
    std::uint64_t number_ = 0;
    std::size_t length_ = 0;
    std::string bytes_;
};

}  // namespace procpool::protocol
