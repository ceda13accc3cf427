#pragma once

#include <optional>
#include <set>
#include <string_view>
#include <vector>

#include "pool/actions.hpp"
#include "pool/backoff.hpp"
#include "pool/queue.hpp"
#include "pool/roster.hpp"
#include "pool/rules.hpp"

namespace procpool::pool {

struct Census {
    std::size_t starting, idle, busy, stopping, overflow, waiting;
    std::string_view state;  // ready, full, starting or overflow.
};

// How a worker came to its end, as the one who runs it saw it.
struct Ending {
    Reason reason;
    bool unused = false;  // It went wrong by itself, and had read no caller's request.
};

// The rules of one pool. It has no clock and touches nothing: each event brings the time, and
// leaves actions for the caller to take. An event about a worker or waiter that has already gone
// is ignored, because news and actions cross.
class Pool {
public:
    // How long a worker must live for its start to count as a success.
    static constexpr Duration proof_time = 1s;
    // How long a busy worker is expected back before it is treated as held.
    static constexpr Duration moment = 1s;

    Pool(Time now, const Rules& rules, std::uint32_t seed);

    // From callers. Each checkout leads to one Grant or Refuse, unless it is cancelled first.
    void checkout(Time now, Ticket ticket, const Checkout& request);
    void cancel(Time now, Ticket ticket);
    void checkin(Time now, WorkerId id);

    // From workers.
    void ready(Time now, WorkerId id);
    void replied(Time now, WorkerId id);
    void tended(Time now, WorkerId id);
    void retire(Time now, WorkerId id, Ending ending);
    void exited(Time now, WorkerId id, Ending ending);

    // From the operator. One reload runs at a time.
    void resize(Time now, std::size_t size, std::size_t max_overflow);
    void reload(Time now, const Rules& rules);
    // Refuses every caller, and retires busy workers as they come back or at `deadline`.
    void stop(Time now, Time deadline);

    // To be called once `next_deadline` has come.
    void advance(Time now);
    [[nodiscard]] Time next_deadline() const;

    // Replaces the contents of `actions` with all those not yet taken, in order.
    void take_actions(std::vector<Action>& actions);

    [[nodiscard]] const Rules& rules() const { return rules_; }
    [[nodiscard]] const Roster& roster() const { return roster_; }
    [[nodiscard]] Census census() const;
    [[nodiscard]] std::size_t waiting() const { return queue_.size(); }
    [[nodiscard]] bool backing_off() const { return backoff_.failing(); }
    [[nodiscard]] bool stopping() const { return stop_deadline_.has_value(); }
    // Whether enough workers have shown that they work, since the start or the last resize.
    [[nodiscard]] bool established() const { return unproven_ == 0; }

private:
    struct Reload {
        std::optional<Rules> proposal;  // Until it is adopted.
        Time deadline;                  // For a worker that has to make way.
        // What to go back to, if it fails after that.
        Rules former_rules{};
        std::set<WorkerId> former_workers{};
    };

    // pool.cpp: lending.
    void catch_up(Time now);
    void expire(const Waiter& waiter);
    void ring(Worker& worker, Alarm alarm);
    void settle();
    void serve_waiters();
    void stop_surplus();
    void start_missing();
    void start(Stage stage, const Rules& rules);
    void grant(Ticket ticket, Use use);
    void refuse(Ticket ticket, Refusal refusal);
    void tend(Worker& worker, Chore chore);
    void rest(Worker& worker);
    void prove(Worker& worker);
    void dismiss(Worker& worker, Ending ending);
    void set_rules(const Rules& rules);
    [[nodiscard]] std::optional<Refusal> closed() const;
    [[nodiscard]] std::size_t demand() const;
    [[nodiscard]] std::size_t missing() const;
    [[nodiscard]] std::size_t kept() const;
    [[nodiscard]] bool has_surplus() const;
    [[nodiscard]] Worker& least_valuable_idle();

    // succession.cpp: replacing workers one by one, for a reload or for their age.
    void advance_succession();
    [[nodiscard]] bool retire_predecessor();
    void make_room();
    void admit(Worker& successor);
    void fail_reload();
    void outdate_all_but(const std::set<WorkerId>& spared);
    void give_up_waiting();
    void end_reload(Reloaded::Verdict verdict);
    [[nodiscard]] bool wants_successor() const;
    [[nodiscard]] bool proposing() const { return reload_ && reload_->proposal; }

    Rules rules_;
    Time now_;
    Roster roster_;
    Queue queue_;
    Backoff backoff_;
    std::vector<Action> actions_;

    bool above_size_ = false;  // Demand, at the last event.
    Time linger_until_ = Time::min();
    std::size_t unproven_ = 0;
    std::size_t starts_ = 0;  // Under the present program.
    std::optional<Time> stop_deadline_;

    std::optional<Reload> reload_;
    std::set<WorkerId> outdated_;  // Started under settings that no longer hold.
    std::set<WorkerId> aged_;
    bool owes_retirement_ = false;  // A successor has come, and its predecessor has yet to go.
};

}  // namespace procpool::pool
