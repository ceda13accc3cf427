#pragma once

#include <optional>
#include <string>

#include "cli/try/alone.hpp"

namespace procpool::cli {

// What one process printed for the first sample, and then for each sample, the first included. It
// shows which part of a loop's output is no reply.
struct Session {
    FlagList flags;  // Those that made it answer while its input was open.
    std::string banner;
    std::string farewell;   // What it prints at the end of its input.
    std::string answers{};  // All that came between those two.
    bool banner_is_late = false;

    // Adds to the banner the lines that came with the first answer but not with its repeat, as when
    // a program loads at its first request. `first` is a run of the first sample alone.
    void note_late_banner(const Run& first);
    // What each run printed between the banner and the farewell.
    [[nodiscard]] Texts outputs_of(const Runs& runs) const;
};

// Tries a pipe, and then a terminal, to which most programs write each line at once. `idle` is a
// run with no input. With no session, the program cannot serve as a loop.
std::optional<Session> find_session(const Subject& subject, const Run& idle, Pace pace);

}  // namespace procpool::cli
