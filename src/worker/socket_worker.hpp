#pragma once

#include "worker/worker.hpp"

namespace procpool::worker {

// A worker that is a server, on an address of its own.
class SocketWorker final : public Worker {
public:
    SocketWorker(Host& host, Observer& observer, Settings settings);
    ~SocketWorker() override;

    std::optional<Streams> connect() override;

private:
    Outcome prepare(Launch& launch) override;
    Outcome choose_port(Launch& launch);
    Outcome pass_listener(Launch& launch);
    void confirm_ready() override;
    void catch_up() override;
    void hang_up() override;
    void conclude(const Exit& exit, Fault& fault) override;

    Fd input_;     // Some servers exit at the end of stdin.
    Fd listener_;  // Our copy of one that it inherits.
    std::string port_;
    io::Timer retry_;
    bool connected_ = false;
};

}  // namespace procpool::worker
