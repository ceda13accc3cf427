#pragma once

#include <poll.h>

#include <deque>

#include "base/byte_queue.hpp"
#include "base/time.hpp"
#include "cli/map/spool.hpp"

namespace procpool::cli {

// Lines on their way to stdout. A slow reader must not keep replies from the journal, or a signal
// from being seen, so writing does not wait for it.
class StdoutQueue {
public:
    StdoutQueue(char line_end, Spool& spool);

    // Whole lines.
    void push(Spool::Piece lines);
    // Writes for as long as stdout takes more within `patience`. After an error, it drops all.
    void write(Duration patience = {});

    [[nodiscard]] pollfd wanted() const;
    [[nodiscard]] std::size_t size() const { return bytes_.size() + spooled_bytes_; }
    // The system's error, or 0.
    [[nodiscard]] int error() const { return error_; }

private:
    void refill();
    [[nodiscard]] std::string_view next_piece() const;

    char line_end_;
    bool may_block_;
    Spool& spool_;
    ByteQueue bytes_;  // The next to be written. Empty only if the whole queue is.
    std::deque<Spool::Piece> spooled_;
    std::size_t spooled_bytes_ = 0;
    int error_ = 0;
};

}  // namespace procpool::cli
