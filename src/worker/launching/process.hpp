#pragma once

#include <csignal>
#include <optional>

#include "worker/host.hpp"
#include "worker/launching/origin.hpp"

namespace procpool::worker {

// One process group, from its launch until nothing is left of it.
class Process final : Pinned, Leader::Observer {
public:
    struct Callbacks {
        io::Callback executed;
        std::function<void(const Exit&)> gone;
        // Before `gone`, if SIGKILL did not end it.
        io::Callback survived;
    };

    Process(Host& host, Callbacks callbacks);

    Outcome start(Origin& origin, Launch launch);
    // Leaves the group `patience` to end by itself. Then it gets the signal, and after `grace`
    // SIGKILL.
    void terminate(Duration patience, Duration grace, int signal = SIGTERM);
    // The patience ends early, once the leader has exited and all the rest of the group sleeps.
    void wait_for_no_sleepers() { waits_for_sleepers_ = false; }
    void kill();
    // In case it was stopped by a signal.
    void resume();

    // 0 until the leader exists.
    [[nodiscard]] pid_t pid() const { return leader_ ? leader_->pid() : 0; }
    [[nodiscard]] bool started() const { return state_ != State::unstarted; }
    // Whether the leader is dead. `gone` follows shortly.
    [[nodiscard]] bool exited() const { return exit_.has_value(); }
    // Whether `terminate` has come to its signal.
    [[nodiscard]] bool signalled() const { return signalled_; }

private:
    enum class State { unstarted, running, finishing, terminated, killed, overdue, gone };

    void on_executed() override { callbacks_.executed(); }
    void on_exit(Exit exit) override;
    void escalate();
    void await_group();
    void end();
    bool signal_group(int signal) const;

    Host& host_;
    Callbacks callbacks_;
    std::unique_ptr<Leader> leader_;
    KillPipes kill_pipes_;
    io::Timer escalation_;
    io::Timer recheck_;
    Duration time_to_recheck_ = 1ms;
    io::Background::Job sleep_check_;
    bool waits_for_sleepers_ = true;
    State state_ = State::unstarted;
    Duration grace_{};
    int stop_signal_ = SIGTERM;
    bool signalled_ = false;
    std::optional<Exit> exit_;
};

}  // namespace procpool::worker
