#pragma once

#include "base/byte_queue.hpp"
#include "io/edges.hpp"
#include "io/transfer.hpp"
#include "server/borrower.hpp"

namespace procpool::server {

// One gateway connection: waits for a worker, then carries bytes both ways.
class Relay final : public Borrower {
public:
    // What is sent before the worker's first byte is kept up to here, for another worker.
    static constexpr std::size_t replay_limit = mebibyte;

    Relay(io::Loop& loop, io::Edges& edges, std::shared_ptr<RunningPool> pool, Fd client,
          std::function<void(Relay&)> finished);
    void begin();

private:
    // One direction. It reads only when it has written all, so it holds one read at most.
    struct Flow {
        ByteQueue unsent{};
        bool readable = false;
        bool writable = true;
        bool end_is_due = false;  // So a short read does not mean that all has been read.
        bool ended = false;       // The source has no more.
        bool end_was_passed = false;
        bool broken = false;  // The sink takes no more, so bytes are dropped.
        bool follows_writes = false;
    };

    void on_grant() override;
    void on_refusal(const Error& error) override;
    void on_loss(worker::Fault& fault, const Error& error) override;
    void on_client(io::Edge edge);
    void on_worker(io::Edge edge);
    void on_timer();

    void pump();
    bool pump_up();
    bool pump_down();
    bool deliver(Flow& flow, int sink, io::Edges::Subscription& edges, std::string_view fresh);
    void note_read(Flow& flow, const io::Transfer& read) const;
    void on_worker_done();
    void start_over(const Error& loss);
    void wind_down(Duration limit);
    void finish();
    [[nodiscard]] int worker_input() const;

    std::function<void(Relay&)> finished_;
    io::Edges::Subscription client_edges_;
    io::Edges::Subscription worker_edges_;
    Fd client_;
    worker::Streams streams_;
    io::Deferred pump_soon_;
    io::Timer timer_;

    Flow up_;
    Flow down_;
    std::string replay_;
    bool replayable_ = true;  // The worker has sent nothing, and `replay_` is complete.
    bool reset_ = false;      // The worker closed with bytes unread.
    bool worker_done_ = false;
    std::optional<Error> clean_exit_;

    std::optional<config::WorkerSocket> kind_;
    bool binds_ = false;
    Duration silence_limit_{};
    Duration drain_limit_{};
    Time last_traffic_{};
    Time deadline_ = forever;
};

}  // namespace procpool::server
