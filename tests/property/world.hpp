#pragma once

#include <list>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "pool/pool.hpp"

namespace procpool::pool {

// One random event. `pick` chooses among those it could happen to, so any list of steps is valid,
// and stays valid as it shrinks.
struct Step {
    enum class Kind {
        checkout,
        checkin,
        ready,
        exit,
        pass_time,
        cancel,
        crash,
        retire,
        resize,
        reload,
        stop
    };
    Kind kind;
    unsigned pick;
};

// Everything around a pool: its workers, callers and clock. It keeps its own account from the
// actions alone, and throws std::logic_error when they break a rule.
class World {
public:
    explicit World(unsigned rules_pick);

    void take(const Step& step);
    // Lets every caller finish and every worker behave, and checks where the pool comes to rest.
    void wind_down();

    [[nodiscard]] const std::string& story() const { return story_; }

private:
    enum class State { starting, ready, lent, tending, stopping };
    struct Process {
        State state = State::starting;
        std::size_t slot = 0;
        int generation = 0;
        Traits traits{};
        std::uint64_t uses = 0;
    };
    struct Caller {
        Ticket ticket;
        Time deadline;
    };

    void checkout(unsigned pick);
    void give_back(WorkerId id);
    void become_ready(WorkerId id);
    void end(WorkerId id, Ending ending);
    void pass(Duration delay);
    void reload(unsigned pick);
    [[nodiscard]] WorkerId choose(std::initializer_list<State> states, unsigned pick) const;
    [[nodiscard]] std::size_t count(State state) const;
    [[nodiscard]] bool has_outdated() const;

    void observe();
    void see(const Start& start);
    void see(const Grant& grant);
    void see(const Refuse& refuse);
    void see(const Tend& tend);
    void see(const Retire& retire);
    void see(const Adopt& adopt);
    void see(const Revert& revert);
    void see(const Reloaded& reloaded);
    void check() const;

    Time now_{};
    Rules rules_;
    Rules other_rules_;  // Those that a reload proposes, or has replaced.
    Pool pool_;
    std::map<WorkerId, Process> workers_;
    std::list<Caller> callers_;
    std::uint64_t last_ticket_ = 0;
    WorkerId exiting_{};
    int generation_ = 0;
    int former_generation_ = 0;
    int newest_generation_ = 0;
    int oldest_lendable_ = 0;
    bool reloading_ = false;
    bool stopped_ = false;
    std::string story_;
};

}  // namespace procpool::pool
