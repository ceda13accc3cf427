#include "worker/process.hpp"

#include <fmt/core.h>

#include <csignal>
#include <cstring>

#include "base/argv.hpp"
#include "io/transfer.hpp"
#include "worker/launcher_protocol.hpp"

namespace procpool::worker {
namespace {

// What SIGKILL has not ended by then is stuck in the kernel, and its place is needed.
constexpr Duration longest_death = 2s;

uv_stdio_container_t inherit(const Fd& fd) {
    return {.flags = fd ? UV_INHERIT_FD : UV_IGNORE, .data = {.fd = fd.get()}};
}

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
      report_(host.loop, [this](io::Readiness) { read_report(); }),
      grace_(host.loop, [this] { kill(); }),
      recheck_(host.loop, [this] { await_group(); }) {}

Outcome Process::start(const config::PoolSettings& settings, const Launch& launch) {
    auto report = make_pipe();
    auto kill_pipe = make_pipe();
    if (!report) return report.problem();
    if (!kill_pipe) return kill_pipe.problem();

    const std::string path = host_.launcher.path();
    auto arguments = host_.launcher.arguments(settings, launch);
    auto environment = Launcher::environment(settings, launch);
    auto argv = as_argv(arguments);
    auto envp = as_argv(environment);
    std::array<uv_stdio_container_t, launcher::fd_count> streams{
        inherit(launch.input),
        inherit(launch.output ? launch.output : launch.errors),
        inherit(launch.errors ? launch.errors : launch.output),
        inherit(launch.listener),
        inherit(report->writer),
        inherit(kill_pipe->reader),
        inherit(kill_pipe->writer)};

    uv_process_options_t options{};
    options.file = path.c_str();
    options.args = argv.data();
    options.env = envp.data();
    options.flags = UV_PROCESS_DETACHED;  // Its own session and process group.
    options.stdio_count = streams.size();
    options.stdio = streams.data();
    options.exit_cb = [](uv_process_t* handle, std::int64_t status, int signal) noexcept {
        io::owner_of<Process>(handle).on_exit({static_cast<int>(status), signal});
    };
    if (const int error = handle_.open(this, uv_spawn, host_.loop.raw(), &options); error != 0) {
        handle_.close();
        return system_problem("cannot start a process", -error);
    }
    pid_ = handle_.get()->pid;
    host_.reaper.leave_alone(pid_);
    kill_pipe_ = std::move(*kill_pipe);
    report_.open(std::move(report->reader));
    report_.want({.read = true});
    return {};
}

void Process::read_report() {
    const io::Chunk report(report_.fd());
    if (report.count == 0 && !report.ended) return;
    report_.close();
    launch_failure_ = report.bytes();
    if (launch_failure_.empty() && !exited()) callbacks_.executed();
}

void Process::terminate(Duration grace) {
    if (exited() || std::exchange(terminating_, true)) return;
    signal_group(SIGTERM);
    signal_group(SIGCONT);  // A stopped process cannot act on SIGTERM.
    grace_.set_after(grace);
}

void Process::kill() {
    // Once the leader is reaped its number may be reused, and only the pipe is sure of its aim.
    // Until the launcher has armed the pipe, only the number works.
    if (!exited()) signal_group(SIGKILL);
    kill_pipe_ = Pipe();
    killed_at_ = std::min(killed_at_, io::now());
}

void Process::on_exit(Exit exit) {
    exit_ = std::move(exit);
    handle_.close();
    host_.reaper.forget(pid_);
    if (report_) read_report();
    exit_->launch_failure = launch_failure_;
    // When it was asked to stop, the rest keep their grace: `sh -c` dies before the real program.
    if (!terminating_) kill();
    await_group();
}

void Process::await_group() {
    host_.reaper.reap();
    if (signal_group(0) && io::now() < killed_at_ + longest_death) {
        return recheck_.set_after(killed_at_ < forever ? 1ms : 10ms);
    }
    grace_.cancel();
    kill();
    callbacks_.gone(*exit_);
}

// To kill, 0 would mean our own group, and -1 everything.
bool Process::signal_group(int signal) const { return pid_ > 1 && ::kill(-pid_, signal) == 0; }

}  // namespace procpool::worker
