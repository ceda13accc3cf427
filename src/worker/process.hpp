#pragma once

#include <optional>
#include <string>

#include "io/watch.hpp"
#include "worker/host.hpp"

namespace procpool::worker {

struct Exit {
    int status = 0;
    int signal = 0;
    std::string launch_failure{};  // Why the program was never executed.

    [[nodiscard]] bool clean() const { return status == 0 && signal == 0; }
    [[nodiscard]] std::string describe() const;
};

// One process group, from its launch until nothing is left of it.
class Process : Pinned {
public:
    struct Callbacks {
        io::Callback executed;
        std::function<void(const Exit&)> gone;
    };

    Process(Host& host, Callbacks callbacks);

    Outcome start(const config::PoolSettings& settings, const Launch& launch);
    // SIGTERM to the group, and SIGKILL after the grace period.
    void terminate(Duration grace);
    void kill();

    // 0 until it has started.
    [[nodiscard]] pid_t pid() const { return pid_; }
    // Whether the leader is dead. `gone` follows shortly.
    [[nodiscard]] bool exited() const { return exit_.has_value(); }

private:
    void read_report();
    void on_exit(Exit exit);
    void await_group();
    bool signal_group(int signal) const;

    Host& host_;
    Callbacks callbacks_;
    io::Handle<uv_process_t> handle_;
    Pipe kill_pipe_;  // Closing it kills the group; see launcher_main_linux.cpp.
    io::Watch report_;
    io::Timer grace_;
    io::Timer recheck_;
    pid_t pid_ = 0;
    std::string launch_failure_;
    std::optional<Exit> exit_;
    bool terminating_ = false;
    Time killed_at_ = forever;
};

}  // namespace procpool::worker
