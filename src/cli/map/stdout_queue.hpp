#pragma once

#include <poll.h>

#include "base/byte_queue.hpp"
#include "base/time.hpp"

namespace procpool::cli {

// Lines on their way to stdout. A slow reader must not keep replies from the journal, or a signal
// from being seen, so writing does not wait for it.
class StdoutQueue {
public:
    explicit StdoutQueue(char line_end);

    // For appending whole lines.
    std::string& back() { return bytes_.back(); }
    // Writes for as long as stdout takes more within `patience`. After an error, it drops all.
    void write(Duration patience = {});

    [[nodiscard]] pollfd wanted() const;
    [[nodiscard]] std::size_t size() const { return bytes_.size(); }
    // The system's error, or 0.
    [[nodiscard]] int error() const { return error_; }

private:
    [[nodiscard]] std::string_view next_piece() const;

    char line_end_;
    bool may_block_;
    ByteQueue bytes_;
    int error_ = 0;
};

}  // namespace procpool::cli
