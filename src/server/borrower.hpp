#pragma once

#include <memory>
#include <optional>
#include <string>

#include "pool/actions.hpp"
#include "pool/rules.hpp"
#include "procpool/error.hpp"
#include "worker/worker.hpp"

namespace procpool::server {

class RunningPool;
struct Member;

// Whoever waits for a worker or holds one: a call, a lease or a gateway connection. Destroying it
// gives up its place or its worker, so neither can be lost.
class Borrower : Pinned {
public:
    virtual ~Borrower();

    [[nodiscard]] RunningPool& pool() const { return *pool_; }

protected:
    explicit Borrower(std::shared_ptr<RunningPool> pool) : pool_(std::move(pool)) {}

    // Either may come before `checkout` returns.
    virtual void on_grant() = 0;
    virtual void on_refusal(const Error& error) = 0;
    // The worker is still held.
    virtual void on_reply(const Result<std::string>& /*reply*/) {}
    // The worker is held no more. `error` is for a caller whose request it may have run.
    virtual void on_loss(worker::Fault& fault, const Error& error) = 0;

    void checkout(const pool::Checkout& request);
    // Queues again, at the front, after losing a worker that had seen nothing.
    void move_to_another_worker(const Error& loss);
    void leave_queue();
    // Takes the other's worker.
    void succeed(Borrower& other);

    // While holding a worker. `send` refuses a request that this worker cannot take.
    [[nodiscard]] Outcome send(std::string&& request, std::optional<Duration> timeout);
    // Gives the exchange only --drain-timeout more.
    void hurry();
    // The worker has answered, other than to `send`.
    void note_reply();
    void checkin();
    void retire(Reason reason);
    // Lets the exchange run on for --drain-timeout, with the supervisor as holder.
    void abandon();

    [[nodiscard]] bool waiting() const { return ticket_ != pool::Ticket{}; }
    [[nodiscard]] bool holding() const { return member_ != nullptr; }
    [[nodiscard]] worker::Worker& worker() const;
    [[nodiscard]] const std::shared_ptr<RunningPool>& shared_pool() const { return pool_; }

private:
    friend class RunningPool;
    Member& let_go();

    std::shared_ptr<RunningPool> pool_;
    pool::Checkout request_;
    pool::Ticket ticket_{};
    Member* member_ = nullptr;
    Time asked_at_{};
    bool worker_is_untried_ = false;  // It was started since then, and has never replied.
};

// Refuses what the pool's stdio workers could not be sent, and any request to a socket worker.
Outcome check_request(const config::PoolSettings& settings, std::string_view request);

}  // namespace procpool::server
