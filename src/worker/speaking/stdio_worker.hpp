#pragma once

#include <memory>

#include "worker/speaking/call_clock.hpp"
#include "worker/worker.hpp"

namespace procpool::worker {

// A worker that takes calls over a Channel. This class takes each call from `send` to its answer,
// or to the worker's fault. Each of its three kinds says when a request may be written, and what
// the output means.
class StdioWorker : public Worker, protected Channel::Listener {
public:
    static std::unique_ptr<StdioWorker> make(Host& host, Observer& observer, Identity identity);

    // Each call ends in an answer or a fault. Those of one turn of the loop go out together.
    void send(std::shared_ptr<Call> call, Time now);
    void reset() { send_chore(Purpose::reset, *settings().reset); }
    // Nobody wants the answer. Once that holds for all its calls, the worker has only
    // --drain-timeout more.
    void abandon(Call& call);
    // The same time, for a call that is still wanted: later ones of its lease may build on it.
    void hurry();
    // While the reader of a stream is behind, no parts should come.
    void pause(Call& call, bool paused);

    // Takes back the calls that were sent ahead and have not begun. The observer is given them.
    virtual void recall() {}

    // Whether it is told of a call that is abandoned.
    [[nodiscard]] virtual bool cancels() const { return false; }

    std::optional<Streams> connect() override;
    void probe() override { send_chore(Purpose::probe, *settings().probe, probe_limit()); }
    [[nodiscard]] std::string_view running_call() const override;

protected:
    enum class Notice { cancel, pause, resume };

    StdioWorker(Host& host, Observer& observer, Identity identity);

    // ---- What each kind decides

    // The calls from this number on have come, and the worker is not known to be dying.
    virtual void begin(CallNumber first) = 0;
    virtual void tell(const Call& /*call*/, Notice /*notice*/) {}
    // Until then, --call-timeout does not run.
    [[nodiscard]] virtual bool awaits_first_read() const { return false; }
    // For a timeout: what it should have done, if that is not to answer.
    [[nodiscard]] virtual const char* awaited() const { return nullptr; }
    // The calls that it has yet to write are dropped.
    virtual void stop_waiting() {}
    // It will be asked nothing more, and nothing that it says is believed.
    virtual void discard();

    Outcome prepare(Launch& launch) override { return channel_.open(settings(), launch); }
    void confirm_ready() override;
    void take_last_signs() override { channel_.drain(); }
    Duration hang_up(bool healthy) override;
    void conclude(const Exit& exit, Fault& fault) override;
    void on_closed(Channel::End end) override;

    // ---- For each kind to use

    // Adds the request to what is outgoing.
    void enqueue(Call& call, std::string_view before, std::string_view request,
                 std::string_view after);
    // False if it has just been killed, and the calls should wait for its exit.
    bool is_fit_to_send();
    // Loading is over, and the time for the first call begins.
    void note_first_read();
    void pass_part(Call& call, std::string part);
    // A reply has come, so the time for the next begins.
    void note_progress();
    // Removes the call. The observer may send another, or stop the worker.
    void pass_answer(Call& call, Answer answer);
    // What is wrong with the reply, if the call is a probe.
    [[nodiscard]] std::optional<std::string> probe_complaint(const Call& call,
                                                             std::string_view reply) const;
    // For a reply on stdout, which --stderr or the complaint may make a failure.
    Answer judge_output(std::string reply, const std::optional<std::string>& complaint);
    [[nodiscard]] Failure failure(const std::string& what_it_did);

    void forget_calls();
    // Gives the observer all calls but the first `kept`.
    void hand_back(std::size_t kept);

    // The calls that it may have read are lost. The others can go to another worker.
    void fail(Reason reason, std::string detail, std::string advice = {});
    // The same for output that was not due, which is the fault of no call that is still unread.
    void fail_unbidden(std::string detail);
    void give_back_unread(Fault& fault);

    // Whether it has calls, and `begin` has been told of them.
    [[nodiscard]] bool has_begun_calls() const {
        return !calls_.empty() && calls_.first().number < first_new_;
    }
    [[nodiscard]] bool shared() const { return settings().rules.traits.shared(); }
    [[nodiscard]] bool relayed() const { return relayed_; }
    [[nodiscard]] bool discarded() const { return discarded_; }
    [[nodiscard]] bool paused() const { return paused_; }
    [[nodiscard]] bool closing() const { return closed_.has_value(); }
    // The worker has closed a stream, and lives on.
    virtual void on_lingering();

    Channel channel_;
    Calls calls_;
    CallClock clock_{settings(), calls_};

private:
    void send_chore(Purpose purpose, std::string_view request,
                    std::optional<Duration> timeout = {});
    [[nodiscard]] bool is_running(const Call& call) const;
    void begin_new_calls();
    void begin_next_in_turn();
    void drop_unsent_calls();
    void note_stream_progress(Call& call);
    [[nodiscard]] bool loading() const { return awaits_first_read() && !warming_up(); }
    void set_timeout();
    void on_timeout();
    void expire(Call& call);
    void give_up(const Call& call);
    void expire_worker(CallClock::Limit limit);

    io::Deferred begin_soon_;
    io::Deferred drop_soon_;
    io::Timer timeout_;
    io::Timer closed_timer_;
    std::optional<Channel::End> closed_;
    CallNumber first_new_ = 1;
    bool relayed_ = false;  // Its streams are the gateway's.
    bool discarded_ = false;
    bool paused_ = false;
};

}  // namespace procpool::worker
