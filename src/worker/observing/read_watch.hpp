#pragma once

#include <functional>

#include "base/fd.hpp"
#include "io/background.hpp"
#include "worker/observing/survey.hpp"

namespace procpool::worker {

// Tells whether a loop worker is blocked in a read of its requests. Tests have one of their own.
class ReadWatch : Pinned {
public:
    using Done = std::function<void(const Survey&)>;
    // Begins a survey of one worker, off the event loop.
    using Start = std::function<io::Background::Job(Done)>;

    virtual ~ReadWatch() = default;
    // Whether it is where a survey last found it in a read. `unknown` if only a new survey can
    // tell.
    [[nodiscard]] virtual Seen look() const = 0;
    [[nodiscard]] virtual io::Background::Job survey(pid_t leader, StreamNames streams,
                                                     Done done) = 0;
};

// Keeps /proc/PID/syscall open for each thread that a survey found in a read. A look is then one
// system call for each, which the event loop can afford.
class ProcReadWatch final : public ReadWatch {
public:
    explicit ProcReadWatch(io::Background& thread) : thread_(thread) {}

    [[nodiscard]] Seen look() const override;
    io::Background::Job survey(pid_t leader, StreamNames streams, Done done) override;

private:
    io::Background& thread_;
    std::vector<std::pair<Wait, Fd>> reads_;
};

}  // namespace procpool::worker
