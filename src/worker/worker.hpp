#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "base/reason.hpp"
#include "worker/call.hpp"
#include "worker/launching/process.hpp"
#include "worker/observing/stack.hpp"
#include "worker/printing/diagnostics.hpp"
#include "worker/printing/output_limit.hpp"
#include "worker/program.hpp"
#include "worker/speaking/channel.hpp"

namespace procpool::worker {

// Why a worker can serve no more.
struct Fault {
    Reason reason;
    std::string detail{};       // What it did, as in "exited with status 1".
    bool never_served = false;  // It went wrong by itself, and had read no caller's request.
    std::string advice{};       // What to try. Unlike most details, it may quote the worker.
    std::string output{};       // The end of its stderr.
    std::string call_id{};      // Of the one call that it was running.
    bool connection_unaccepted = false;  // It certainly never took the gateway's connection.
    int signal = 0;
    std::optional<int> exit_status{};  // With neither, it still runs or never ran.
};

// The methods of Worker never call these: only the event loop does.
class Observer {
public:
    virtual void on_ready() = 0;
    // It has passed a probe, or answered a reset.
    virtual void on_tended() = 0;
    // It may finish what it has, but should not be lent again.
    virtual void on_doubt(Reason reason) = 0;
    // Advice for the operator, which other workers of the pool may give too.
    virtual void on_hint(const std::string& hint) = 0;
    // It will never begin these calls, which were sent ahead, and has forgotten them.
    virtual void on_handed_back(std::span<const std::shared_ptr<Call>> /*calls*/) {}
    // It still runs, and should be stopped.
    virtual void on_fault(Fault fault) = 0;
    // Nothing of it is left. Unless it was being stopped, the fault says why.
    virtual void on_gone(Fault fault) = 0;

protected:
    ~Observer() = default;
};

// Which worker it is to be.
struct Identity {
    std::shared_ptr<Program> program;
    std::size_t slot = 0;
    std::size_t index = 0;
};

// What stdio and socket workers have in common: start, readiness, stderr and stop.
class Worker : Pinned, protected Transcript::Reader {
public:
    Worker(Host& host, Observer& observer, Identity identity);
    virtual ~Worker();

    // After a problem, or a stop before the start, the observer hears nothing.
    Outcome start();
    // One that is `healthy` may be given time to finish by itself.
    void stop(Reason reason, bool healthy);
    // Once it is gone. Otherwise its directory goes when this is destroyed.
    void remove_directory(io::Callback removed);

    // Tells where it is, and lets it go on.
    [[nodiscard]] io::Background::Job read_stack(std::function<void(std::string)> done) const;
    void log_stack(std::string_view call_id);

    // Whether a holder could find it at its address, if it has one.
    [[nodiscard]] virtual bool reachable() const { return true; }
    // For one gateway connection. None if the worker does not take it.
    virtual std::optional<Streams> connect() = 0;
    // Whether that was only because too many connections wait for it, or it is finishing a call.
    [[nodiscard]] virtual bool may_connect_soon() const { return false; }
    // The answer to a probe is a reply, or else a fault.
    virtual void probe() = 0;
    // The gateway saw it answer.
    void note_reply() { has_replied_ = true; }

    // Whether it writes each answer before it begins the next call, so calls may be sent ahead.
    [[nodiscard]] virtual bool answers_in_turn() const { return false; }
    [[nodiscard]] virtual bool takes_parameters() const { return false; }
    // The id of the call that it is running, if that is exactly one.
    [[nodiscard]] virtual std::string_view running_call() const { return {}; }

    [[nodiscard]] const config::PoolSettings& settings() const {
        return identity_.program->settings();
    }
    [[nodiscard]] bool started() const { return process_.started(); }
    // 0 until it has a process.
    [[nodiscard]] pid_t pid() const { return process_.pid(); }
    [[nodiscard]] Time started_at() const { return started_at_; }
    // How long it took to load, as far as anyone was seen to wait for that.
    [[nodiscard]] Duration load_time() const { return load_time_; }
    [[nodiscard]] bool has_replied() const { return has_replied_; }
    // Of a socket worker.
    [[nodiscard]] const Address& address() const { return address_; }

protected:
    // Makes the worker's streams.
    virtual Outcome prepare(Launch& launch) = 0;
    // Whether it has yet to say that it is ready, in its protocol. Then it calls `advance_soon`.
    [[nodiscard]] virtual bool awaits_greeting() const { return false; }
    // What to try, if it owes its first output and that looks like a mistake in the settings.
    [[nodiscard]] virtual std::string silence_hint() const { return {}; }
    // What kept it from being ready, if it has tried.
    [[nodiscard]] virtual std::string last_setback() const { return {}; }
    // The last step to readiness, which ends in `become_ready` or a fault.
    virtual void confirm_ready() = 0;
    // Time has run out, but what it has written or done by now still counts.
    virtual void take_last_signs() = 0;
    // Its stderr is about to be read, and should go with the right call.
    virtual void take_earlier_answers() {}
    // The worker is stopping: drop what was going on. Returns how long it gets before a signal.
    virtual Duration hang_up(bool healthy) = 0;
    // The worker has gone unbidden: collect its last output, and complete the fault.
    virtual void conclude(const Exit& exit, Fault& fault) = 0;

    [[nodiscard]] virtual StackQuestion stack_question() const { return {pid()}; }

    // Whether the worker may be going through its banner, which is logged.
    [[nodiscard]] bool warming_up() const {
        return phase_ != Phase::ready && !failing() && !stopping();
    }
    [[nodiscard]] bool awaits_ready_output() const { return awaits_output_; }
    // Whether it is on its way out, so that nothing more should be asked of it.
    [[nodiscard]] bool dying() const { return failing() || stopping() || process_.exited(); }
    [[nodiscard]] bool failing() const { return phase_ == Phase::failing; }
    [[nodiscard]] bool stopping() const { return phase_ == Phase::stopping; }

    // For a probe of a worker that is ready. --start-timeout covers the first.
    [[nodiscard]] Duration probe_limit() const {
        return std::min(settings().call_timeout, std::max<Duration>(10s, load_time_));
    }
    // To be asked just before it is given something.
    bool was_just_killed();
    void advance_soon() { advance_.schedule(); }
    void note_loaded() { load_time_ = io::now() - started_at_; }
    void become_ready();
    void report(Fault fault);
    // Kills it, and reports the fault once it is gone and what it had read can be known.
    void condemn(Reason reason, std::string detail, std::string advice = {});

    Host& host_;
    Observer& observer_;
    Diagnostics diagnostics_;

private:
    enum class Phase { launching, loading, confirming, ready, failing, stopping };

    void on_lines(std::string_view lines) final;
    [[nodiscard]] bool studies_lines() const final { return awaits_output_; }
    void advance();
    void on_survived();
    void on_output_dropped(const std::string& message, const std::string& call);
    void on_executed();
    void start_clock();
    void on_start_timeout();
    void on_gone(const Exit& exit);
    void add_stderr(Fault& fault);
    void end_after_stack(Reason reason, std::string_view call_id, io::Callback end);
    void end_now();

    Identity identity_;
    Process process_;
    Fd stat_file_;
    Census::Watch limits_;
    OutputLimit output_limit_;
    io::Timer start_timer_;
    io::Deferred advance_;
    io::Background::Job stack_reading_;
    io::Callback end_;  // While its stack is being read.
    io::Timer end_timer_;
    Phase phase_ = Phase::launching;
    bool awaits_output_;
    bool has_replied_ = false;
    bool unneeded_ = false;  // It was stopped before its first use, for no fault of its own.
    Time started_at_;
    Duration load_time_{};

    std::string directory_;
    Address address_;
    std::optional<Fault> pending_fault_;
};

}  // namespace procpool::worker
