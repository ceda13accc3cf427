#pragma once

#include <deque>
#include <memory>

#include "lending/idle_connection.hpp"
#include "pool/actions.hpp"
#include "worker/speaking/stdio_worker.hpp"

namespace procpool::lending {

class Loan;
class RunningPool;

// A worker of a pool, and the loans that hold it. It reports the worker's life to the pool's rules.
// What the worker makes of a call goes to that call's Loan instead.
class Member final : Pinned, worker::Observer {
public:
    Member(worker::Host& host, RunningPool& pool, pool::WorkerId own_id, worker::Identity identity);

    void start();
    // Takes the rules' decision: stops the worker, and tells its holders.
    void retire(const pool::Retire& retire);
    // Takes a shared worker from one holder.
    void evict(pool::Ticket ticket);
    // Closes idle connections, so that its holders and `extra` more can each have one.
    void make_room(std::size_t extra = 0);

    // These three report to the rules, and leave it to the caller to take the actions.
    void note_reply();
    void weigh_after_use();
    void note_if_deserted();

    const pool::WorkerId id;
    std::unique_ptr<worker::Worker> worker;
    worker::StdioWorker* stdio = nullptr;  // The same, if it is one.
    std::deque<Loan*> holders;
    Time lent_at{};                   // While it has any.
    std::size_t abandoned_calls = 0;  // Holders whose callers have left.

private:
    friend class IdleConnection;

    void on_ready() override;
    void on_tended() override;
    void on_doubt(Reason reason) override;
    void on_hint(const std::string& hint) override;
    void on_handed_back(std::span<const std::shared_ptr<worker::Call>> calls) override;
    void on_fault(worker::Fault fault) override;
    void on_gone(worker::Fault fault) override;

    void note_start();
    void tell_holders(const worker::Fault& fault);

    RunningPool& pool_;
    std::list<IdleConnection*> idle_connections_;  // Longest idle first.
    bool start_noted_ = false;
    bool reply_noted_ = false;
    std::optional<worker::Fault> fault_;
};

}  // namespace procpool::lending
