#pragma once

#include <deque>
#include <map>
#include <memory>
#include <unordered_map>

#include "io/graveyard.hpp"
#include "lending/member.hpp"

namespace procpool::lending {

// Owns the workers of one pool, and the programs that new ones are started from.
class Crew : Pinned {
public:
    Crew(worker::Host& host, RunningPool& pool, config::PoolSettings settings);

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
    RunningPool& pool_;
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
