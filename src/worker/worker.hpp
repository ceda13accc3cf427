#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/reason.hpp"
#include "worker/diagnostics.hpp"
#include "worker/process.hpp"

namespace procpool::worker {

// Why a worker can serve no more.
struct Fault {
    Reason reason;
    std::string detail{};    // What it did, as in "exited with status 1".
    bool unused = false;     // It went wrong by itself, and had read no caller's request.
    bool untouched = false;  // It is certain that it never saw the present request or connection.
    std::string request{};   // That request, back.
};

// The methods of Worker never call these: only the event loop does.
class Observer {
public:
    virtual void on_ready() = 0;
    // A problem is a call that ran and failed, and leaves the worker fit for more.
    virtual void on_reply(const Result<std::string>& reply) = 0;
    // It still runs, and should be stopped.
    virtual void on_fault(Fault fault) = 0;
    // Nothing of it is left. Unless it was being stopped, the fault says why.
    virtual void on_gone(Fault fault) = 0;

protected:
    ~Observer() = default;
};

// The two ends through which the gateway talks to a worker. A socket is both, as `output`.
struct Streams {
    Fd input;
    Fd output;
};

// What stdio and socket workers have in common: start, readiness, stderr and stop.
class Worker : Pinned {
public:
    using Settings = std::shared_ptr<const config::PoolSettings>;

    Worker(Host& host, Observer& observer, Settings settings);
    virtual ~Worker();

    // After a problem, or a stop before the start, the observer hears nothing.
    Outcome start(std::size_t slot);
    void stop();

    // For one gateway connection. None if the worker does not take it.
    virtual std::optional<Streams> connect() = 0;
    // The gateway saw it answer.
    void note_reply() { has_replied_ = true; }

    // What to try, if it owes its first output and that looks like a mistake in the settings.
    [[nodiscard]] virtual std::string silence_hint() const { return {}; }

    [[nodiscard]] const config::PoolSettings& settings() const { return *settings_; }
    [[nodiscard]] pid_t pid() const { return process_.pid(); }
    [[nodiscard]] Time started_at() const { return started_at_; }
    [[nodiscard]] bool has_replied() const { return has_replied_; }
    // Of a socket worker.
    [[nodiscard]] const Address& address() const { return address_; }

protected:
    // Makes the worker's streams.
    virtual Outcome prepare(Launch& launch) = 0;
    // The last step to readiness, which ends in `become_ready` or a fault.
    virtual void confirm_ready() = 0;
    // Looks once more for signs of readiness, as time runs out.
    virtual void catch_up() = 0;
    // The worker is stopping: drop what was going on.
    virtual void hang_up() = 0;
    // The worker has gone unbidden: collect its last output, and complete the fault.
    virtual void conclude(const Exit& exit, Fault& fault) = 0;

    // Whether the worker may be going through its banner, which is logged.
    [[nodiscard]] bool warming_up() const { return phase_ < Phase::ready; }
    [[nodiscard]] bool awaits_ready_output() const { return awaits_output_; }
    // Whether it is on its way out, so that nothing more should be asked of it.
    [[nodiscard]] bool dying() const { return phase_ > Phase::ready || process_.exited(); }
    [[nodiscard]] bool stopping() const { return phase_ == Phase::stopping; }

    // To be asked just before it is given something.
    bool was_just_killed();
    void log_line(std::string_view line);
    void become_ready();
    void report(Fault fault);
    // With the hint, if it is asleep on its stdin.
    void report_silence(Fault fault);
    // Kills it, and reports the fault once it is gone and what it had read can be known.
    void condemn(Reason reason, std::string detail);

    Host& host_;
    Observer& observer_;
    Diagnostics diagnostics_;

private:
    enum class Phase { launching, loading, confirming, ready, failing, stopping };

    void advance();
    void on_start_timeout();
    void on_gone(const Exit& exit);
    void add_stderr(Fault& fault);

    Settings settings_;
    Process process_;
    io::Timer start_timer_;
    io::Deferred advance_;
    Phase phase_ = Phase::launching;
    bool awaits_output_;
    bool has_replied_ = false;
    Time started_at_;

    std::string directory_;
    Address address_;
    std::optional<Fault> sentence_;
};

}  // namespace procpool::worker
