#pragma once

#include <deque>
#include <map>
#include <memory>
#include <unordered_map>

#include "io/graveyard.hpp"
#include "pool/actions.hpp"
#include "worker/stdio_worker.hpp"

namespace procpool::lending {

// A worker knows nothing of pools, so it has its own type for the same number.
inline worker::Owner owner_of(pool::Ticket ticket) { return static_cast<worker::Owner>(ticket); }
inline pool::Ticket ticket_of(worker::Owner owner) { return static_cast<pool::Ticket>(owner); }

// A worker of a pool, and who is using it.
class Member final : Pinned, worker::Observer {
public:
    // As worker::Observer, for any member.
    class Observer {
    public:
        // Once it has a pid, or never will. It comes before all the others.
        virtual void on_started(Member& member) = 0;
        virtual void on_ready(Member& member) = 0;
        virtual void on_part(pool::Ticket ticket, std::string part) = 0;
        virtual void on_answer(Member& member, pool::Ticket ticket, worker::Answer answer) = 0;
        virtual void on_given_up(pool::Ticket ticket, const Failure& failure) = 0;
        virtual void on_dropped(pool::Ticket ticket) = 0;
        virtual void on_stuck(Member& member, pool::Ticket ticket) = 0;
        virtual void on_doubt(Member& member, Reason reason) = 0;
        virtual void on_hint(Member& member, const std::string& hint) = 0;
        virtual void on_fault(Member& member, worker::Fault fault) = 0;
        virtual void on_gone(Member& member, worker::Fault fault) = 0;

    protected:
        ~Observer() = default;
    };

    Member(worker::Host& host, Observer& observer, pool::WorkerId own_id,
           worker::Identity identity);

    void start();

    const pool::WorkerId id;
    std::unique_ptr<worker::Worker> worker;
    worker::StdioWorker* stdio = nullptr;  // The same, if it is one.
    std::deque<pool::Ticket> holders;
    Time lent_at{};                   // While it has any.
    std::size_t abandoned_calls = 0;  // Holders whose callers have left.
    bool has_replied = false;         // As far as the pool has been told.
    std::optional<worker::Fault> fault;

private:
    void report_start();
    void on_ready() override;
    void on_part(worker::Owner owner, std::string part) override {
        observer_.on_part(ticket_of(owner), std::move(part));
    }
    void on_answer(worker::Owner owner, worker::Answer answer) override {
        observer_.on_answer(*this, ticket_of(owner), std::move(answer));
    }
    void on_given_up(worker::Owner owner, const Failure& failure) override {
        observer_.on_given_up(ticket_of(owner), failure);
    }
    void on_dropped(worker::Owner owner) override { observer_.on_dropped(ticket_of(owner)); }
    void on_stuck(worker::Owner owner) override { observer_.on_stuck(*this, ticket_of(owner)); }
    void on_doubt(Reason reason) override { observer_.on_doubt(*this, reason); }
    void on_hint(const std::string& hint) override { observer_.on_hint(*this, hint); }
    void on_fault(worker::Fault cause) override;
    void on_gone(worker::Fault cause) override;

    Observer& observer_;
    bool start_reported_ = false;
};

// Owns the workers of one pool, and the programs that new ones are started from.
class Crew : Pinned {
public:
    Crew(worker::Host& host, Member::Observer& observer, config::PoolSettings settings);

    void add_program(pool::Generation generation, config::PoolSettings settings);
    void adopt(pool::Generation generation) { current_ = programs_.at(generation); }
    void forget_other_programs();
    // The pool has stopped, so no template is needed.
    void wind_down();
    [[nodiscard]] const worker::Program& program() const { return *current_; }

    // It is launched in a later turn of the loop, and sooner if callers may be waiting for it.
    void add(const pool::Start& start, bool urgent);
    void remove(pool::WorkerId id);
    [[nodiscard]] Member& at(pool::WorkerId id) const { return *members_.at(id); }
    [[nodiscard]] Member* find(pid_t pid) const;
    [[nodiscard]] std::size_t holders() const;
    [[nodiscard]] bool empty() const { return members_.empty(); }
    [[nodiscard]] std::vector<pid_t> pids() const;  // Of those that have one.

private:
    // With so many directories of its workers still to be removed, a pool starts no more.
    static constexpr std::size_t most_unremoved = 4;

    void queue_launch();
    void launch_one();

    worker::Host& host_;
    Member::Observer& observer_;
    std::map<pool::Generation, std::shared_ptr<worker::Program>> programs_;
    std::shared_ptr<worker::Program> current_;
    std::unordered_map<pool::WorkerId, std::unique_ptr<Member>> members_;
    io::Graveyard<Member> graveyard_;
    std::deque<pool::WorkerId> unlaunched_;
    bool urgent_ = false;
    worker::StartQueue::Place place_;
    std::size_t unremoved_ = 0;
    std::shared_ptr<io::Callback> on_removed_;  // A removal can outlast the crew.
};

}  // namespace procpool::lending
