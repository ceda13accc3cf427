#pragma once

#include <string>

#include "io/watch.hpp"
#include "protocol/line_splitter.hpp"

namespace procpool::worker {

// A worker's stderr: hands it on line by line, and remembers how it ended.
class Diagnostics : Pinned {
public:
    static constexpr std::size_t tail_limit = 2048;
    using OnLine = std::function<void(std::string_view)>;

    Diagnostics(io::Loop& loop, OnLine on_line);

    // Returns the end for the worker to write to.
    Result<Fd> open();
    // Takes in what the worker has written so far, an unfinished line too.
    void drain();

    // For what is as telling as stderr, but came another way.
    void remember(std::string_view bytes);
    // So that one caller's error does not quote what another's request caused.
    void forget();
    [[nodiscard]] bool silent() const { return tail_.empty(); }
    // On one line.
    [[nodiscard]] std::string tail() const;

private:
    bool read();

    OnLine on_line_;
    io::Watch pipe_;
    protocol::LineSplitter lines_;
    std::string tail_;
    bool in_use_ = false;
};

// Enough reads to empty the largest pipe, yet an end to it if something keeps writing.
constexpr int reads_to_drain = 300;

}  // namespace procpool::worker
