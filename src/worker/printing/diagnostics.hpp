#pragma once

#include <string>

#include "io/watch.hpp"
#include "worker/printing/transcript.hpp"

namespace procpool::worker {

// A worker's stderr: hands it on for the log, and remembers how it ended.
class Diagnostics : Pinned {
public:
    static constexpr std::size_t tail_limit = 2048;

    struct Callbacks {
        io::Callback forgotten;  // By `forget`, so between one call's output and the next's.
        io::Callback readable;   // Just before output that has come is read.
    };

    Diagnostics(io::Loop& loop, Transcript::Reader& reader, Callbacks callbacks = {});

    // Returns the end for the worker to write to.
    Result<Fd> open();
    // Takes in what the worker has written so far, an unfinished line too.
    void drain();

    // For a worker that says when there is something to drain: these two read nothing.
    void finish_line() { transcript_.finish(); }
    void clear_tail() { tail_.clear(); }

    // Adds to the tail what came another way, such as a banner on stdout.
    void remember(std::string_view bytes);
    // Empties the tail, so that one caller's error does not quote what another's request caused.
    // Unless `always_drain`, this saves the read if the worker has never written to stderr.
    void forget(bool always_drain);
    [[nodiscard]] int fd() const { return pipe_.fd(); }
    [[nodiscard]] bool silent() const { return tail_.empty(); }
    // The last of what it wrote.
    [[nodiscard]] std::string tail() const;

private:
    std::size_t read();

    io::Watch pipe_;
    Transcript transcript_;
    Callbacks callbacks_;
    std::string tail_;
    bool in_use_ = false;
};

}  // namespace procpool::worker
