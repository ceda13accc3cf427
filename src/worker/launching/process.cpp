#include "worker/launching/process.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <cstring>

namespace procpool::worker {
namespace {

// What SIGKILL has not ended by then is stuck in the kernel, or has become another user's, and its
// place is needed.
constexpr Duration longest_death = 2s;

}  // namespace

std::string Exit::describe() const {
    if (!launch_failure.empty()) return launch_failure;
    if (signal == 0) return fmt::format("exited with status {}", status);
    const char* name = ::sigabbrev_np(signal);
    return fmt::format("was killed by signal {}{}", signal,
                       name == nullptr ? "" : fmt::format(" (SIG{})", name));
}

Process::Process(Host& host, Callbacks callbacks)
    : host_(host),
      callbacks_(std::move(callbacks)),
      escalation_(host.loop, [this] { escalate(); }),
      recheck_(host.loop, [this] { await_group(); }) {}

Outcome Process::start(Origin& origin, Launch launch) {
    KillPipes kill_pipes;
    for (Pipe& each : kill_pipes) {
        auto made = make_pipe();
        if (!made) return made.problem();
        each = std::move(*made);
    }
    auto leader = origin.start(std::move(launch), kill_pipes, *this);
    if (!leader) return leader.problem();
    kill_pipes_ = std::move(kill_pipes);
    leader_ = std::move(*leader);
    state_ = State::running;
    return {};
}

void Process::terminate(Duration patience, Duration grace, int signal) {
    if (state_ != State::running) return;
    if (pid() == 0) return kill();
    state_ = State::finishing;
    grace_ = grace;
    stop_signal_ = signal;
    if (patience == Duration::zero()) return escalate();
    signal_group(SIGCONT);
    escalation_.set_after(patience);
}

void Process::escalate() {
    if (state_ == State::finishing) {
        state_ = State::terminated;
        signalled_ = true;
        signal_group(stop_signal_);
        signal_group(SIGCONT);  // A stopped process cannot act on that.
        escalation_.set_after(grace_);
    } else if (state_ == State::terminated) {
        kill();
    } else if (state_ == State::killed) {
        // The supervisor may have been the one that stalled, so the loop gets one more look.
        state_ = State::overdue;
        escalation_.set_after(100ms);
    } else {
        callbacks_.survived();
        end();
    }
}

void Process::kill() {
    if (!kill_pipes_[0].reader) return;
    state_ = State::killed;
    // Both ways are needed. The pipe does nothing until the launcher has armed it, and the pid may
    // be a stranger's once the leader has been reaped.
    if (!exited()) signal_group(SIGKILL);
    if (!exited() && pid() == 0) {
        leader_.reset();
        exit_ = Exit{.signal = SIGKILL};
        recheck_.set_after({});
    }
    kill_pipes_ = {};
    escalation_.set_after(longest_death);
}

void Process::resume() {
    if (!exited()) signal_group(SIGCONT);
}

void Process::on_exit(Exit exit) {
    if (state_ == State::gone) return;
    exit_ = std::move(exit);
    // In a stop, the rest of the group keeps its grace, since `sh -c` dies before the real program.
    if (state_ == State::running) kill();
    await_group();
}

void Process::await_group() {
    host_.reaper.reap();
    if (!signal_group(0)) return end();
    recheck_.set_after(state_ == State::killed ? 1ms : time_to_recheck_);
    time_to_recheck_ = std::min<Duration>(2 * time_to_recheck_, 10ms);
    if (state_ != State::finishing || waits_for_sleepers_ || sleep_check_) return;
    // One that is at work may be saving what the leader gave it.
    sleep_check_ = host_.census.ask_if_asleep(pid(), [this](bool asleep) {
        sleep_check_ = {};
        if (!asleep || state_ != State::finishing) return;
        escalate();
        recheck_.set_after(time_to_recheck_ = 1ms);
    });
}

void Process::end() {
    state_ = State::gone;
    kill_pipes_ = {};
    escalation_.cancel();
    recheck_.cancel();
    if (!exited()) exit_ = Exit{.signal = SIGKILL};
    callbacks_.gone(*exit_);
}

// False if nothing is left of the group. To kill, 0 would mean our own group, and -1 everything.
bool Process::signal_group(int signal) const {
    return pid() > 1 && (::kill(-pid(), signal) == 0 || errno == EPERM);
}

}  // namespace procpool::worker
