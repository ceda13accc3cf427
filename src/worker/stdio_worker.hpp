#pragma once

#include "protocol/framing.hpp"
#include "worker/quick_reads.hpp"
#include "worker/worker.hpp"

namespace procpool::worker {

// A worker that reads requests on stdin and writes replies on stdout. It is fit for another
// request only after it has taken a whole one and given exactly one reply.
class StdioWorker final : public Worker {
public:
    enum class Purpose { call, probe, reset };

    StdioWorker(Host& host, Observer& observer, Settings settings);

    // Begins an exchange, which ends in a reply or a fault. The request has passed Framing::check.
    // Returns when it began.
    Time send(std::string request, Duration timeout, Purpose purpose = Purpose::call);
    // The caller has left, so the exchange gets only --drain-timeout more.
    void abandon();

    std::optional<Streams> connect() override;
    [[nodiscard]] std::string silence_hint() const override;

private:
    struct Exchange {
        protocol::FramedRequest request;
        protocol::ReplyCollector reply;
        Purpose purpose;
        Duration timeout;
        std::size_t written = 0;
        bool begun = false;  // The worker could have seen something of it.
        bool abandoned = false;
    };

    Outcome prepare(Launch& launch) override;
    void confirm_ready() override;
    void catch_up() override { drain(); }
    void hang_up() override;
    void conclude(const Exit& exit, Fault& fault) override;
    void conclude_one_shot(const Exit& exit, Fault& fault);

    void write_request();
    bool read_output();
    void drain();
    void take_banner(std::string_view bytes);
    void take_probe_answer(std::string_view bytes);
    void take_stray(std::string_view bytes);
    void take_reply(std::string_view bytes);
    void finish(std::string reply);
    void on_timeout();
    void on_closed(const char* stream);
    void give_back_request(Fault& fault);
    [[nodiscard]] bool nothing_was_read() const;
    [[nodiscard]] bool answered_without_reading() const;
    [[nodiscard]] bool keeps_early_output() const;

    io::Watch input_;
    io::Watch output_;
    io::Deferred write_soon_;
    io::Timer timeout_;
    io::Timer closed_timer_;
    protocol::LineSplitter banner_;
    std::optional<Exchange> exchange_;
    QuickReads quick_reads_;
    Time sent_at_{};
    Time last_sent_at_{};
    std::string nonce_;
    std::string last_nonce_;
    const char* closed_stream_ = nullptr;
    bool output_waits_ = false;  // Early output has been left in the pipe.
    bool relayed_ = false;
};

}  // namespace procpool::worker
