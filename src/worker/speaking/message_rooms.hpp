#pragma once

#include <cstddef>
#include <functional>
#include <set>

namespace procpool::worker {

class MessageRoom;

// The rooms of all workers that take memory just now. They count towards --max-buffered.
struct MessageRooms {
    // Frees those that no call is using.
    void release_idle();

    std::set<MessageRoom*> open{};
    std::size_t bytes = 0;
    // Whether they may take so many bytes more.
    std::function<bool(std::size_t)> may_grow = [](std::size_t) { return false; };
};

}  // namespace procpool::worker
