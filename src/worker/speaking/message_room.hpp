#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>

#include "io/loop.hpp"
#include "worker/call.hpp"
#include "worker/launching/runner_memory.hpp"
#include "worker/speaking/message_rooms.hpp"

namespace procpool::worker {

// The supervisor's side of the memory that it shares with one runner: the room for a large request
// or reply, and the numbers that steer the calls that were sent ahead.
class MessageRoom final : Pinned {
public:
    // Anything shorter is as quick in the pipe. runners/runner_memory.py has the same figure.
    static constexpr std::size_t smallest_message = 32 * kibibyte;

    // `idle` says whether the worker has no call, and so does not use the room.
    MessageRoom(io::Loop& loop, MessageRooms& all, const Fd& file, std::function<bool()> idle);
    ~MessageRoom();

    // Whether the numbers can be used. The first time, this maps them.
    bool open();
    // A call that has been withdrawn stays so, since it may be running elsewhere.
    void withdraw_through(CallNumber number) {
        control_->withdrawn = withdrawn_ = std::max(withdrawn_, number);
    }
    [[nodiscard]] CallNumber last_begun() const { return control_->begun; }

    // False if the request has to go through the pipe.
    bool put(std::string_view request);
    // A reply came through the pipe, and the next may be as large.
    void expect(std::size_t size);
    // A copy, since the worker can still change the original. Nothing if the room is not so large.
    std::optional<std::string> take(std::size_t size);
    // Frees the room, unless the worker has a call.
    void release_if_idle();

private:
    void grow(std::size_t size);
    void release();

    MessageRooms& all_;
    const Fd& file_;
    std::function<bool()> idle_;
    io::Timer unused_;
    runner_memory::Control* control_ = nullptr;
    std::size_t largest_ = 0;  // That the file has room for.
    char* bytes_ = nullptr;
    std::size_t size_ = 0;
    CallNumber withdrawn_ = 0;
    bool seen_large_ = false;
};

}  // namespace procpool::worker
