#pragma once

#include <list>
#include <memory>

#include "io/graveyard.hpp"
#include "io/log.hpp"
#include "worker/launching/origin.hpp"
#include "worker/launching/reaper.hpp"
#include "worker/launching/start_queue.hpp"
#include "worker/preload/forkable.hpp"

namespace procpool::worker {

struct Host;

// Forks each worker from a template, which it starts at once, and again if that dies. After a
// template fails to load, the next is started only when the pool asks for a worker. So the pool's
// back-off is the only one.
class ForkOrigin final : public Origin {
public:
    // All its dealings with real processes.
    struct Processes {
        std::function<std::unique_ptr<Forkable>(Forkable::Callbacks)> make_template;
        // Reaper::follow and Reaper::forget.
        std::function<bool(pid_t, Reaper::Exited)> follow;
        std::function<void(pid_t)> forget;
    };

    ForkOrigin(Host& host, const config::PoolSettings& settings);
    ForkOrigin(io::Loop& loop, io::Log& log, const config::PoolSettings& settings,
               Processes processes);
    ~ForkOrigin() override;

    Result<std::unique_ptr<Leader>> start(Launch launch, const KillPipes& kill_pipes,
                                          Leader::Observer& observer) override;
    Result<std::string> make_directory(Directories& directories,
                                       const std::optional<config::User>& owner) override;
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
    [[nodiscard]] Duration time_in_oldest_order() const;
    void send_order(ForkedLeader& leader);
    void read_report(Order& order);
    void watch_orders();
    void forget(ForkedLeader& leader);

    void log(io::Level level, std::string_view message) const;

    io::Loop& loop_;
    io::Log& log_;
    const config::PoolSettings& settings_;
    Processes processes_;
    Directories::Held folder_;  // Of the directories of confined templates and their forks.
    std::unique_ptr<Forkable> template_;
    io::Graveyard<Forkable> graveyard_;
    Time frozen_at_ = forever;
    bool winding_down_ = false;
    StartQueue::Place first_start_;
    io::Timer restart_;

    std::list<ForkedLeader*> unordered_;  // In the order in which they were started.
    std::list<Order> orders_;             // Oldest first.
    Time last_report_{};
    io::Deferred advance_;
    io::Timer order_timer_;
};

}  // namespace procpool::worker
