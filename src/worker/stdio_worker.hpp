#pragma once

#include "worker/exchange.hpp"
#include "worker/first_read.hpp"
#include "worker/first_request.hpp"
#include "worker/quick_reads.hpp"
#include "worker/worker.hpp"

namespace procpool::worker {

// A worker that reads requests and writes replies. It is fit for another exchange only after it
// has taken whole requests and given exactly one reply to each.
class StdioWorker final : public Worker {
public:
    enum class Purpose { call, probe, reset };

    StdioWorker(Host& host, Observer& observer, Identity identity);

    // Each request ends in a reply or a fault. Those of one turn of the loop are one exchange.
    void send(Request request, Time now, Purpose purpose = Purpose::call);
    // Every caller has left, so the exchange gets only --drain-timeout more.
    void hurry();
    // While the caller of a stream is behind, the worker is not read, and its time does not run.
    void pause(bool paused);

    std::optional<Streams> connect() override;
    void probe() override { send({*settings().probe}, io::now(), Purpose::probe); }
    [[nodiscard]] std::string silence_hint() const override;

private:
    // stdio_worker.cpp: its start and end, and its requests.
    Outcome prepare(Launch& launch) override;
    void confirm_ready() override;
    void catch_up() override { drain(); }
    Duration hang_up(bool healthy) override;
    void conclude(const Exit& exit, Fault& fault) override;
    void conclude_one_shot(const Exit& exit, Fault& fault);
    void give_back_unread(Fault& fault);
    void begin_exchange();
    void write_requests();
    void on_closed(const char* stream);
    void fail_exchange(Reason reason, std::string detail, std::string advice = {});

    // stdio_timeouts.cpp: how long it may take.
    void set_timeout();
    void on_timeout();
    [[nodiscard]] bool loading() const { return first_read_.awaited() && exchange_; }
    [[nodiscard]] Duration time_to_load() const {
        return std::max(settings().rules.start_timeout, settings().call_timeout);
    }

    // stdio_banner.cpp: what it prints before it has read.
    void offer_first_request();
    void offer(std::size_t most);
    [[nodiscard]] bool exchanges_one_line() const;
    void look_again_soon();
    void look_again();
    void look_for_first_read() {
        if (first_read_.watching()) {
            on_first_signs({.output_came_first = true, .input_changed = false});
        }
    }
    void on_first_signs(FirstRead::Signs signs);
    void on_first_read(bool output_came_first, std::string output);
    void take_banner(std::string_view bytes);
    void take_probe_answer(std::string_view bytes);
    [[nodiscard]] bool keeps_early_output() const;

    // stdio_tags.cpp: what only `tagged` framing has.
    [[nodiscard]] bool awaits_greeting() const override { return greeting_.has_value(); }
    void take_greeting(std::string_view bytes);
    [[nodiscard]] std::optional<std::string> probe_error() const;
    Failure explain_error(std::string_view text);

    // stdio_replies.cpp: what it prints once it has read.
    std::size_t read_output();
    void drain();
    void take_output(std::string_view bytes);
    void take_stray(std::string_view bytes);
    void take_replies(std::string_view bytes);
    void check_last_reply(std::string_view extra);
    void await_next_read();
    void deliver_replies();
    [[nodiscard]] Answer judge(Exchange::Reply reply);
    [[nodiscard]] std::size_t left_in_pipe() const;

    enum class Progress {
        unsent,     // The worker cannot have seen anything of the exchange.
        sent,       // It can.
        relayed,    // There will be no exchange: its streams are the gateway's.
        discarded,  // It has failed, and nothing that the worker says now is believed.
    };

    io::Watch input_;
    io::Watch output_;
    FirstRead first_read_;
    FirstRequest first_request_;
    std::optional<protocol::TaggedReader> greeting_;
    char first_byte_ = 0;
    // It printed just before it read its first request, and the reply may have come in the same
    // read.
    bool banner_leads_reply_ = false;
    Transcript banner_{*this};
    io::Deferred write_soon_;
    io::Timer timeout_;
    io::Timer closed_timer_;
    io::Timer look_again_;  // At what the worker is doing.
    const char* closed_stream_ = nullptr;

    Exchange exchange_;
    Progress progress_ = Progress::unsent;
    Purpose purpose_ = Purpose::call;
    std::vector<Exchange::Reply> delivering_;
    QuickReads quick_reads_;
    bool paused_ = false;
    Time sent_at_{};
    Time previous_sent_at_{};
    Time due_since_{};  // When the time for the next reply began.
    Time abandoned_at_ = forever;
};

}  // namespace procpool::worker
