#pragma once

#include <list>
#include <memory>

#include "io/graveyard.hpp"
#include "worker/origin.hpp"
#include "worker/preload/template.hpp"

namespace procpool::worker {

// Forks each worker from a template, which it starts at once, and again whenever it has ended.
class ForkOrigin final : public Origin {
public:
    ForkOrigin(Host& host, const config::PoolSettings& settings);
    ~ForkOrigin() override;

    Result<std::unique_ptr<Leader>> start(Launch launch, const Pipe& kill_pipe,
                                          Leader::Observer& observer) override;
    void wind_down() override;
    [[nodiscard]] pid_t template_pid() const override { return template_ ? template_->pid() : 0; }

private:
    class ForkedLeader;
    struct Order;

    Outcome start_template();
    void restart_template();
    void on_frozen();
    void on_template_ended(const Exit& exit);
    void drop_template();

    void advance();
    [[nodiscard]] bool can_order() const;
    void send_order(ForkedLeader& leader);
    void read_report(Order& order);
    void watch_orders();
    void forget(ForkedLeader& leader);

    void log(io::Level level, std::string_view message) const;

    Host& host_;
    const config::PoolSettings& settings_;
    std::unique_ptr<Template> template_;
    io::Graveyard<Template> graveyard_;
    Time frozen_at_ = forever;
    bool winding_down_ = false;
    io::Timer restart_;
    Duration restart_delay_{};

    std::list<ForkedLeader*> unordered_;  // In the order in which they were started.
    std::list<Order> orders_;             // Oldest first.
    io::Deferred advance_;
    io::Timer order_timer_;
};

}  // namespace procpool::worker
