#pragma once

#include "worker/procfs.hpp"
#include "worker/worker.hpp"

namespace procpool::worker {

// A worker that is a server, on an address of its own.
class SocketWorker final : public Worker {
public:
    SocketWorker(Host& host, Observer& observer, Identity identity);
    ~SocketWorker() override;

    [[nodiscard]] bool reachable() const override;
    std::optional<Streams> connect() override;

private:
    Outcome prepare(Launch& launch) override;
    Outcome choose_port(Launch& launch);
    Outcome pass_listener(Launch& launch);
    void confirm_ready() override;
    void judge_port(PortOwner owner);
    void try_again();
    void catch_up() override;
    Duration hang_up(bool healthy) override;
    void conclude(const Exit& exit, Fault& fault) override;

    Fd input_;     // Some servers exit at the end of stdin.
    Fd listener_;  // Our copy of one that it inherits.
    std::string port_;
    io::Timer retry_;
    io::Background::Job port_scan_;
    bool connected_ = false;
};

}  // namespace procpool::worker
