#pragma once

#include <functional>
#include <optional>
#include <string>

#include "worker/host.hpp"
#include "worker/observing/survey.hpp"

namespace procpool::worker {

// Watches an unmodified program load, until it waits for work, which is where the shim can freeze
// it. Each text that it gives continues the sentence "the template ...".
class LoadWatch : Pinned {
public:
    static constexpr const char* lacks_shim =
        "did not load the library that --preload needs, as no static, setuid or Go program does, "
        "nor one that a wrapper starts with execl; name a dynamically linked program, or leave out "
        "--preload";

    // After either of these, the watch pauses.
    struct Callbacks {
        io::Callback waits;
        std::function<void(const std::string&)> refused;
    };

    LoadWatch(Host& host, Callbacks callbacks);

    // `work` is the stream_name of its requests or its listener.
    void start(pid_t pid, std::string work);
    // After `waits`, if the program was not frozen after all.
    void look_again();
    void stop();

    // After `waits`.
    [[nodiscard]] Outcome send_freeze_signal() const;

    // Why the program can never be frozen, if that is what the last look showed.
    [[nodiscard]] Outcome check_shim() const;
    // For a program that has not been seen to wait in time.
    [[nodiscard]] const char* advice() const;

private:
    // What the program was doing at one moment.
    struct Progress {
        std::optional<Wait> wait{};  // Where it waits for work, if it does.
        bool freezable = false;      // It waits in a read or an accept, on its first thread.
        bool hidden = false;         // Its /proc/PID/syscall cannot be read.
        bool has_shim = true;
    };

    // Not for the loop. A problem if it has begun to wait in a way that can never be frozen.
    static Result<Progress> read_progress(pid_t pid, const std::string& work);
    void start_survey();
    void judge(const Result<Progress>& seen);

    Host& host_;
    Callbacks callbacks_;
    pid_t pid_ = 0;
    std::string work_;
    Time started_at_{};
    Time hidden_since_ = forever;
    Progress last_;
    io::Timer next_survey_;
    io::Background::Job look_;
};

}  // namespace procpool::worker
