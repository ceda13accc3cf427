#pragma once

#include <algorithm>

#include "io/loop.hpp"

namespace procpool::http {

// What a connection is waiting for its client to do.
enum class Awaited { nothing, request, head, body, reading, close };

// How long a client may take over each of those.
class TimeLimit {
public:
    // For a head, and for closing; unless --http-timeout is shorter.
    static constexpr Duration short_limit = 10s;
    // So a body or a response has to move 1000 bytes in a second, on average.
    static constexpr Duration earned_by_a_byte = 1ms;

    // Starts the clock, unless it is running for this already.
    void await(Awaited awaited, Time now, Duration timeout) {
        if (std::exchange(awaited_, awaited) == awaited) return;
        const bool is_short = awaited == Awaited::head || awaited == Awaited::close;
        limit_ = is_short ? std::min(timeout, short_limit) : timeout;
        due_ = awaited == Awaited::nothing ? forever : std::min(now + limit_, forever);
    }
    void clear() { *this = {}; }

    // The client has sent or read so much, which counts if that was `awaited`.
    void note_progress(Awaited awaited, std::size_t bytes, Time now) {
        if (awaited != awaited_ || due_ == forever || bytes == 0) return;
        const auto earned = earned_by_a_byte * static_cast<Duration::rep>(bytes);
        due_ = std::min(due_ + earned, now + limit_);
    }

    [[nodiscard]] Awaited awaited() const { return awaited_; }
    [[nodiscard]] Time due() const { return due_; }

private:
    Awaited awaited_ = Awaited::nothing;
    Duration limit_{};
    Time due_ = forever;
};

}  // namespace procpool::http
