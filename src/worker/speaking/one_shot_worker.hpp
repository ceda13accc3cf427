#pragma once

#include "worker/speaking/first_read.hpp"
#include "worker/speaking/stdio_worker.hpp"

namespace procpool::worker {

// Under `eof` framing: the request is all of its stdin, and the reply all of its stdout. It has one
// caller in its life, so nothing that it prints can reach another.
class OneShotWorker final : public StdioWorker {
public:
    OneShotWorker(Host& host, Observer& observer, Identity identity);

private:
    Outcome prepare(Launch& launch) override;
    void confirm_ready() override;
    void take_last_signs() override;
    Duration hang_up(bool healthy) override;
    void conclude(const Exit& exit, Fault& fault) override;
    void begin(CallNumber first) override;
    [[nodiscard]] bool awaits_first_read() const override { return first_read_.awaited(); }
    void discard() override;

    [[nodiscard]] std::size_t appetite() const override;
    void on_output(std::string_view bytes) override;
    void on_all_written() override { channel_.close_input(); }
    void on_closed(Channel::End end) override;
    void on_first_signs(const FirstRead::Signs& signs);

    [[nodiscard]] bool has_request() const { return !calls_.empty() && calls_.first().sent(); }
    Answer judge(const Exit& exit);

    FirstRead first_read_;
    io::Timer check_again_;
    Transcript banner_{*this};
};

}  // namespace procpool::worker
