#pragma once

#include <memory>

#include "lending/running_pool.hpp"

namespace procpool::lending {

// A borrower's place in a pool's queue, and then its worker. Destroying it gives up either, so
// neither can be lost. See RunningPool for what each method does.
class Loan : Pinned {
public:
    Loan(std::shared_ptr<RunningPool> pool, Borrower& borrower)
        : pool_(std::move(pool)), ticket_(pool_->open_loan(borrower)) {}
    // Takes the other's worker.
    Loan(Loan& other, Borrower& borrower)
        : pool_(other.pool_), ticket_(std::exchange(other.ticket_, {})) {
        pool_->hand_over(ticket_, borrower);
    }
    ~Loan() { close(); }

    void checkout(const pool::Checkout& checkout) { pool_->checkout(ticket_, checkout); }
    void urge() { pool_->urge(ticket_); }
    void retry() { pool_->retry(ticket_); }
    void close() { pool_->close_loan(std::exchange(ticket_, {})); }

    [[nodiscard]] Outcome send(worker::Request request) {
        return pool_->send(ticket_, std::move(request));
    }
    void hurry() { pool_->hurry(ticket_); }
    void pause_parts(bool paused) { pool_->pause_parts(ticket_, paused); }
    void describe(std::string_view request) { pool_->describe(ticket_, request); }
    void note_reply() { pool_->note_reply(ticket_); }
    void checkin() { pool_->checkin(std::exchange(ticket_, {})); }
    void give_up(Reason reason) { pool_->give_up(ticket_, reason); }
    void abandon() { pool_->abandon(std::exchange(ticket_, {})); }

    [[nodiscard]] bool waiting() const { return pool_->waits(ticket_); }
    [[nodiscard]] bool holding() const { return pool_->holds(ticket_); }
    [[nodiscard]] bool spent() const { return pool_->is_spent(ticket_); }
    [[nodiscard]] worker::Worker& worker() const { return pool_->worker_of(ticket_); }
    [[nodiscard]] RunningPool& pool() const { return *pool_; }

private:
    std::shared_ptr<RunningPool> pool_;
    pool::Ticket ticket_;
};

}  // namespace procpool::lending
