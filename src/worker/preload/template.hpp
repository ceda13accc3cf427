#pragma once

#include <memory>
#include <string>
#include <vector>

#include "sandbox/fork_rules.hpp"
#include "worker/launching/exec_origin.hpp"
#include "worker/launching/process.hpp"
#include "worker/preload/control_socket.hpp"
#include "worker/preload/forkable.hpp"
#include "worker/preload/load_watch.hpp"
#include "worker/printing/diagnostics.hpp"

namespace procpool::worker {

// One run of a program that is frozen once it has loaded, and is then forked. A runner calls the
// shim by itself, and any other program is sent a signal. A template has streams like a worker's,
// but nothing is ever sent to them.
class Template final : public Forkable, Transcript::Reader {
public:
    // What a pipe holds: each fork's stream must take it all before the fork exists.
    static constexpr std::size_t most_early_output = 65536;

    // `owner` makes the template's directory, beside those of its forks.
    Template(Host& host, const config::PoolSettings& settings, Origin& owner, Callbacks callbacks);

    Outcome start() override;
    void kill() override;
    void resume() override { process_.resume(); }
    [[nodiscard]] bool can_fork() const override;
    Result<Fd> fork(const Launch& launch, const std::vector<int>& kill_pipe_ends) override;
    [[nodiscard]] pid_t pid() const override { return process_.pid(); }
    [[nodiscard]] Directories::Held directory() const override { return directory_; }

private:
    enum class State { loading, freezing, frozen, ended };

    // What is done for each fork.
    struct Plan {
        std::vector<shim::Change> changes;
        std::vector<shim::Mapping> mappings;
        std::shared_ptr<const sandbox::ForkRules> rules{};  // If it is confined.
    };

    Outcome make_streams(Launch& launch);
    Outcome make_server_streams(Launch& launch);
    std::size_t read_output();
    void drain();
    [[nodiscard]] bool keeps_output() const;
    void on_lines(std::string_view lines) override;
    [[nodiscard]] bool studies_lines() const override { return awaits_output_; }

    void on_executed();
    void freeze();
    void on_missed();
    void inspect(const Result<Description>& itself);
    void on_plan(Result<Plan> plan);
    void on_start_timeout();
    [[nodiscard]] std::string explain_delay(const std::string& limit) const;

    Result<Fd> make_ruleset(const std::string& directory);

    void on_control_closed();
    void refuse(const std::string& why);
    void on_gone(const Exit& exit);
    void fail(const std::string& what_it_did, bool timed_out = false);
    void end(Exit exit);

    Host& host_;
    const config::PoolSettings& settings_;
    Origin& owner_;
    Callbacks callbacks_;
    State state_ = State::loading;
    Directories::Held directory_;
    ExecOrigin origin_;
    Process process_;

    Fd input_;  // Kept open, so that the program goes on waiting.
    io::Watch output_;
    ControlSocket control_;
    Diagnostics diagnostics_;
    Transcript banner_{*this};
    bool awaits_output_;
    std::string early_output_;

    std::string work_;  // The name of the stream on which it waits for work.
    std::vector<FileId> streams_;
    Plan plan_;

    LoadWatch load_watch_;
    io::Timer start_timer_;
    io::Background::Job inspection_;
    Census::Watch limits_;  // While it loads.
};

}  // namespace procpool::worker
