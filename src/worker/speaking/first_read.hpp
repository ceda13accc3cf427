#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "worker/speaking/channel.hpp"

namespace procpool::worker {

// Tells the moment at which a worker first reads, with no help from /proc.
//
// Its stdin pipe is shrunk to one page and offered a few bytes. They fill it, so it becomes
// writable exactly when the worker has read them. A poller of its own reports in the order of
// events, and so tells a banner that came just before the read from an echo that came just after.
class FirstRead : Pinned {
public:
    struct Signs {
        bool has_read;
        bool input_changed;      // It has read, or closed its stdin.
        bool output_came_first;  // Then `output` is some of that.
        std::string output;
    };

    FirstRead(io::Loop& loop, Channel& channel, std::function<void(Signs)> callback);

    // At the worker's start, when running out of descriptors harms no call.
    Outcome prepare();
    // Writes the start of what is outgoing, and says how much that was: 0 if stdin is closed.
    // While it watches, nobody else may read the channel.
    Result<std::size_t> offer(std::size_t most);
    // The pipe tells only when all of an offer has been read, and a worker may stop short.
    void check() {
        if (watching()) report(true, false);
    }
    void finish();

    // From `prepare` until `finish`.
    [[nodiscard]] bool awaited() const { return static_cast<bool>(poller_); }
    [[nodiscard]] bool watching() const { return usual_size_ != 0; }

private:
    void on_events();
    void report(bool output_came_first, bool input_changed);

    Channel& channel_;
    std::function<void(Signs)> callback_;
    io::Watch poller_;
    int usual_size_ = 0;
};

// For output that began before the worker read the byte `sent`, but was collected only afterwards:
// how much of its end belongs to the reply. That is a lone last character, which a filter such as
// cat or tr may have made of the byte, or else nothing. None if a longer last line ends in the
// byte.
std::optional<std::size_t> echo_in(std::string_view output, char sent);

}  // namespace procpool::worker
