#pragma once

#include "worker/observing/procfs.hpp"
#include "worker/speaking/socket_probe.hpp"
#include "worker/worker.hpp"

namespace procpool::worker {

// A worker that is a server, on an address of its own or on that of --listen.
class SocketWorker final : public Worker {
public:
    SocketWorker(Host& host, Observer& observer, Identity identity);
    ~SocketWorker() override;

    [[nodiscard]] bool reachable() const override;
    std::optional<Streams> connect() override;
    [[nodiscard]] bool may_connect_soon() const override { return crowded_; }
    void probe() override { probe_.begin(address(), probe_limit()); }

private:
    Outcome prepare(Launch& launch) override;
    Outcome choose_port(Launch& launch);
    Outcome pass_listener(Launch& launch, int listener);
    void confirm_ready() override;
    void judge_port(PortOwner owner);
    void on_listening();
    void on_verdict(const Outcome& outcome);
    [[nodiscard]] std::string last_setback() const override { return setback_; }
    void try_again();
    void take_last_signs() override;
    Duration hang_up(bool healthy) override;
    void conclude(const Exit& exit, Fault& fault) override;

    Fd input_;
    Fd listener_;  // Our copy of one that it inherits.
    std::string port_;
    io::Timer retry_;
    io::Background::Job port_scan_;
    SocketProbe probe_;
    std::string setback_;  // Why the last probe of its start failed.
    bool connected_ = false;
    bool crowded_ = false;
};

}  // namespace procpool::worker
