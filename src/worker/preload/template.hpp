#pragma once

#include <memory>
#include <string>
#include <vector>

#include "worker/diagnostics.hpp"
#include "worker/exec_origin.hpp"
#include "worker/preload/inspection.hpp"
#include "worker/process.hpp"

namespace procpool::worker {

// One run of a program that is frozen where it first waits for work, and is then forked. It has
// streams like a worker's, but nothing is ever sent to them. Destroying it kills it.
class Template final : Pinned, Transcript::Reader {
public:
    // What a pipe holds: each fork's stream must take it all before the fork exists.
    static constexpr std::size_t most_early_output = 65536;

    // Only the event loop calls these, and neither may destroy the template.
    struct Callbacks {
        io::Callback frozen;
        // It has failed to load, or has died. `launch_failure` tells which.
        std::function<void(Exit)> ended;
    };

    Template(Host& host, const config::PoolSettings& settings, Callbacks callbacks);

    Outcome start();
    // Kills it, and calls back no more.
    void kill();
    // In case it was stopped by a signal.
    void resume() { process_.resume(); }

    // Whether it is frozen, and not known to be dying.
    [[nodiscard]] bool can_fork() const;
    // Orders a fork, and returns the pipe of its report; see shim_protocol.hpp.
    Result<Fd> fork(const Launch& launch, int kill_pipe_reader, int kill_pipe_writer);

    [[nodiscard]] pid_t pid() const { return process_.pid(); }
    // The program may have noted its TMPDIR, so that stays for as long as a fork keeps this.
    [[nodiscard]] std::shared_ptr<const std::string> directory() const { return directory_; }

private:
    enum class State { loading, freezing, frozen, ended };

    // template.cpp: its start, its output, its end, and forks.
    Outcome make_streams(Launch& launch);
    Outcome make_server_streams(Launch& launch);
    std::size_t read_output();
    void drain();
    [[nodiscard]] bool keeps_output() const;
    void on_lines(std::string_view lines) override;
    [[nodiscard]] bool studies_lines() const override { return awaits_output_; }
    void on_gone(const Exit& exit);
    void fail(const std::string& what_it_did, bool timed_out = false);
    void end(Exit exit);

    // template_freezing_linux.cpp: from its loading until it is frozen.
    void look();
    void look_later();
    void judge(const Result<Sighting>& sighting);
    void send_freeze_signal(std::uintptr_t stack);
    void on_answer();
    void on_plan(Result<std::vector<shim::Change>> plan);
    void on_start_timeout();

    Host& host_;
    const config::PoolSettings& settings_;
    Callbacks callbacks_;
    State state_ = State::loading;
    std::shared_ptr<const std::string> directory_;
    ExecOrigin origin_;
    Process process_;

    Fd input_;  // Kept open, so that it goes on waiting.
    io::Watch output_;
    io::Watch control_;
    Diagnostics diagnostics_;
    Transcript banner_{*this};
    bool awaits_output_;
    std::string early_output_;

    FileId work_;
    std::vector<FileId> streams_;
    std::vector<shim::Change> changes_;

    Time started_at_{};
    Time hidden_since_ = forever;
    Sighting last_sighting_{.has_shim = true};
    io::Timer next_look_;
    io::Timer start_timer_;
    io::Background::Job inspection_;
};

}  // namespace procpool::worker
