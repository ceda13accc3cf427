#pragma once

#include <functional>
#include <optional>
#include <string>

#include "worker/host.hpp"
#include "worker/observing/survey.hpp"

namespace procpool::worker {

// Looks at an unmodified program until it waits for work, which is where the shim can freeze it.
// Its words continue the sentence "the template ...".
class Lookout : Pinned {
public:
    // Either ends the looking.
    struct Callbacks {
        io::Callback waits;
        std::function<void(const std::string&)> refused;
    };

    Lookout(Host& host, Callbacks callbacks);

    // `work` is the stream_name of its requests or its listener.
    void start(pid_t pid, std::string work);
    // After `waits`, if it was not frozen then.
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
    struct Glimpse {
        std::optional<Wait> wait{};  // Where it waits for work, if it does.
        bool freezable = false;      // That is in a read or an accept, on its first thread.
        bool hidden = false;
        bool has_shim = true;
    };

    // Not for the loop. A problem if it has begun to wait in a way that can never be frozen.
    static Result<Glimpse> glimpse(pid_t pid, const std::string& work);
    void start_survey();
    void judge(const Result<Glimpse>& seen);

    Host& host_;
    Callbacks callbacks_;
    pid_t pid_ = 0;
    std::string work_;
    Time started_at_{};
    Time hidden_since_ = forever;
    Glimpse last_;
    io::Timer next_survey_;
    io::Background::Job look_;
};

}  // namespace procpool::worker
