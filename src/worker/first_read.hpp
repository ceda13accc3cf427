#pragma once

#include <functional>
#include <string_view>

#include "io/watch.hpp"

namespace procpool::worker {

// Sees the moment at which a worker first reads, which is where its banner ends.
//
// Its stdin pipe is shrunk to one page and given one byte. That fills it, so it becomes writable
// exactly when the worker has read. A poller of its own reports in the order of events, and so
// tells a banner that came just before the read from an echo of the byte that came just after.
class FirstRead : Pinned {
public:
    struct Signs {
        bool output_came_first;
        bool input_changed;  // It has read, or closed its stdin.
    };

    FirstRead(io::Loop& loop, std::function<void(Signs)> callback);

    // At the worker's start, when running out of descriptors harms no call.
    Outcome prepare();
    // Just before the byte is written. False if the kernel is out of room.
    bool watch(int input, int output);
    void finish();

    // From `prepare` until `finish`.
    [[nodiscard]] bool awaited() const { return static_cast<bool>(poller_); }
    [[nodiscard]] bool watching() const { return input_ >= 0; }

private:
    void on_events();

    std::function<void(Signs)> callback_;
    io::Watch poller_;
    int input_ = -1;
    int usual_size_ = 0;
};

// For output that began before the worker read the byte `sent`, but was collected only afterwards:
// how much of its end belongs to the reply. That is a lone last character, which a filter such as
// cat or tr may have made of the byte, or else nothing.
std::size_t echo_in(std::string_view output, char sent);

}  // namespace procpool::worker
