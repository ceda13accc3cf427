#pragma once

#include <optional>
#include <string>

#include "worker/launching/exec_origin.hpp"
#include "worker/launching/process.hpp"
#include "worker/observing/survey.hpp"
#include "worker/printing/diagnostics.hpp"

namespace procpool::cli {

// One copy of a program, started as a worker would be, but with no pool and no framing between us
// and its streams. The methods block. SIGINT or SIGTERM makes them throw, and the program is then
// killed with all that it started.
class WatchedProcess : Pinned, worker::Transcript::Reader {
public:
    // Why a wait ended.
    enum class Pause {
        wants_input,  // It has read all that it was given, and can do nothing without more.
        quiet,        // It has read all that it was given, and long done nothing.
        exited,
        overdue,
        too_much_output,
    };

    explicit WatchedProcess(const config::PoolSettings& settings);
    virtual ~WatchedProcess() = default;

    void write(std::string_view bytes) { unwritten_ += bytes; }
    // Once all has been written.
    void close_input() { closing_ = true; }

    // Until a pool would give it its first request: whole if it `wants_input`, else one byte first.
    Pause await_start(Duration limit);
    // Until it has read all that it was given.
    Pause await_read(Duration limit);
    // Until it has nothing more to say. Where /proc cannot tell that, as of an event loop, it is
    // taken to be so after `patience` of silence.
    Pause await_rest(Duration limit, Duration patience);
    // Retires it as a pool would.
    void stop();

    [[nodiscard]] bool has_read_all() const;
    [[nodiscard]] Time last_output_at() const { return last_output_at_; }
    [[nodiscard]] const std::string& output() const { return output_; }
    std::string take_output() { return std::exchange(output_, {}); }
    // The end of its stderr, as it would follow a message. Empty if there was none.
    std::string said();
    [[nodiscard]] const worker::Exit& exit() const { return exit_; }

private:
    void on_lines(std::string_view) override {}
    [[nodiscard]] bool studies_lines() const override { return false; }

    [[nodiscard]] worker::Survey survey() const;
    template <class Look> Pause await(Duration limit, Look look);
    void turn();
    std::size_t read_output();

    const config::PoolSettings& settings_;
    io::Loop loop_;
    io::Log log_{false};
    worker::Host host_;
    worker::ExecOrigin origin_{host_, settings_};
    worker::Process process_;
    worker::Diagnostics errors_{loop_, *this};
    io::Watch stdin_{loop_, [this](io::Readiness) { loop_.stop(); }};
    io::Watch stdout_{loop_, [this](io::Readiness) { read_output(); }};
    io::Timer tick_{loop_, [this] { loop_.stop(); }};
    io::Signal on_interrupt_{loop_, SIGINT, [this] { signal_ = SIGINT; }};
    io::Signal on_terminate_{loop_, SIGTERM, [this] { signal_ = SIGTERM; }};

    std::string unwritten_;
    bool closing_ = false;
    std::string output_;  // At most one read more than --max-reply.
    Time last_output_at_{};
    bool gone_ = false;
    worker::Exit exit_;
    int signal_ = 0;
};

}  // namespace procpool::cli
