#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "callers.hpp"
#include "pool/pool.hpp"

namespace procpool::pool {

// One random event. `pick` chooses among those it could happen to, so any list of steps is valid,
// and stays valid as it shrinks.
struct Step {
    enum class Kind {
        checkout,
        pipeline,
        pause,
        urge,
        retry,
        hand_back,
        hurry,
        reply,
        outgrow,
        doubt,
        desert,
        give_up,
        replace,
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
        std::optional<std::size_t> index{};
        Generation generation{};
        Traits traits{};
        std::uint64_t uses = 0;
        std::vector<Caller> holders{};
        int lent_in_step = 0;
        bool spent = false;
        bool in_turn = false;
        Time lead_began{};
        Time recalled_at{};
        Time excused_at{};    // When the calls behind its lead were last allowed to stay.
        bool probed = false;  // It is shared, and has a probe to answer.
    };

    void checkout(unsigned pick);
    void pause(ClientId client);
    void cancel(unsigned pick);
    void retry(unsigned pick);
    void reply(WorkerId id);
    void give_back(WorkerId id);
    void give_up(WorkerId id, Reason reason);
    void hand_back(WorkerId id, std::size_t kept);
    void hurry(unsigned pick);
    void become_ready(WorkerId id, bool in_turn);
    void end(WorkerId id, Ending ending);
    void pass(Duration delay);
    void reload(unsigned pick);
    void doubt(WorkerId id);
    [[nodiscard]] WorkerId choose(std::initializer_list<State> states, unsigned pick) const;
    [[nodiscard]] std::size_t count(State state) const;
    [[nodiscard]] std::size_t draining() const { return pool_.roster().count(Stage::draining); }
    // Any of them may be draining, and so be outside the capacity.
    [[nodiscard]] std::size_t shared_in_use() const;
    [[nodiscard]] bool has_outdated() const;
    [[nodiscard]] std::size_t ahead() const;

    // In world_checks.cpp.
    void observe();
    void excuse_pipelines();
    void see(const Start& start);
    void see(const Grant& grant);
    void see(const Refuse& refuse);
    void see(const Recall& recall);
    void see(const Evict& evict);
    void see(const Tend& tend);
    void see(const Retire& retire);
    void see(const Adopt& adopt);
    void see(const Reloaded& reloaded);
    void see(const Replaced& replaced);
    void check() const;
    void check_indexes() const;

    Time now_{};
    Rules rules_;
    Rules other_rules_;  // Those that a reload proposes, or has replaced.
    Pool pool_;
    std::map<WorkerId, Process> workers_;
    Callers callers_;
    std::vector<Caller> stranded_;  // Their workers were retired.
    int observations_ = 0;
    std::uint64_t last_ticket_ = 0;
    WorkerId exiting_{};
    Generation generation_{};
    Generation proposed_{};
    Generation oldest_lendable_{};
    std::set<Generation> adopted_{Generation{}};
    std::multiset<WorkerId> awaiting_replacement_;
    std::pair<std::size_t, std::size_t> configured_{rules_.size, rules_.max_overflow};
    std::pair<std::size_t, std::size_t> other_configured_{};
    bool reloading_ = false;
    bool stopped_ = false;
    bool replaced_ = false;  // The operator has asked for some worker to be.
    std::string story_;
};

}  // namespace procpool::pool
