#pragma once

#include <deque>

#include "worker/observing/buffering_check.hpp"
#include "worker/speaking/first_read.hpp"
#include "worker/speaking/gate_wait.hpp"
#include "worker/speaking/stdio_worker.hpp"

namespace procpool::worker {

// A program that reads requests from stdin and writes a reply to each on stdout, where anything
// else that it prints goes too. Its Gate decides when it has finished.
class LoopWorker final : public StdioWorker {
public:
    LoopWorker(Host& host, Observer& observer, const Identity& identity,
               std::unique_ptr<ReadWatch> read_watch);

    std::optional<Streams> connect() override;
    [[nodiscard]] bool may_connect_soon() const override {
        return connection_ == Connection::at_gate && !dying();
    }

private:
    enum class Connection { none, at_gate, let_through };

    // The reply to one request, which may have to wait for the gate.
    struct Collected {
        std::string bytes;
        std::optional<std::string> complaint;  // Why it is a failure.
    };

    Outcome prepare(Launch& launch) override;
    void confirm_ready() override;
    void take_last_signs() override;
    void conclude(const Exit& exit, Fault& fault) override;
    void on_lingering() override;
    void discard() override;
    void stop_waiting() override { gate_wait_.cancel(); }
    [[nodiscard]] bool awaits_first_read() const override { return first_read_.awaited(); }
    [[nodiscard]] const char* awaited() const override;
    [[nodiscard]] std::string silence_hint() const override;

    void begin(CallNumber first) override;
    void await_gate();
    [[nodiscard]] Duration time_left() const;
    void await_gate_for_connection();
    void on_gate(bool opened);
    void refuse();
    void send_requests();
    void write_requests();
    void offer_first_request();
    void on_first_signs(FirstRead::Signs signs);
    void fail_for_banner(std::string_view output);

    [[nodiscard]] std::size_t appetite() const override;
    void on_output(std::string_view bytes) override;
    void take_banner(std::string_view bytes);
    std::optional<Collected> collect(std::string_view& bytes);
    void take_probe_answer(std::string_view bytes);
    void count_reply();
    void take_replies(std::string_view bytes);
    bool is_sound(std::string_view extra);
    void release_replies();

    io::Background::Job survey(ReadWatch::Done done);

    std::unique_ptr<ReadWatch> read_watch_;
    Precedent& precedent_;
    Gate gate_;
    GateWait gate_wait_;
    Connection connection_ = Connection::none;  // No call follows one, even if its client leaves.
    io::Deferred gate_connection_;
    FirstRead first_read_;
    BufferingCheck buffering_;
    Transcript banner_{*this};
    bool reading_ahead_ = false;  // Some output has been taken from the channel, and comes first.
    char first_byte_ = 0;
    bool request_may_split_ = false;

    std::deque<std::string> nonces_;  // Of the replies that are still to come, if they have any.
    std::string last_nonce_;
    std::optional<protocol::ReplyCollector> collector_;
    std::size_t collected_bytes_ = 0;  // That have gone into it.
    std::deque<Collected> replies_;
};

}  // namespace procpool::worker
