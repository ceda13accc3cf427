#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "worker/host.hpp"
#include "worker/preload/inspection.hpp"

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

    void start(pid_t pid, FileId work);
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
    void look();
    void judge(const Result<Glimpse>& glimpse);

    Host& host_;
    Callbacks callbacks_;
    pid_t pid_ = 0;
    FileId work_;
    Time started_at_{};
    Time hidden_since_ = forever;
    Glimpse last_{.has_shim = true};
    io::Timer next_look_;
    io::Background::Job look_;
};

}  // namespace procpool::worker
