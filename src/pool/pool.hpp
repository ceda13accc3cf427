#pragma once

#include <optional>
#include <set>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "pool/actions.hpp"
#include "pool/backlog.hpp"
#include "pool/backoff.hpp"
#include "pool/homes.hpp"
#include "pool/queue.hpp"
#include "pool/roster.hpp"
#include "pool/rules.hpp"

namespace procpool::pool {

struct Counts {
    std::size_t starting, idle, busy, stopping, overflow, waiting;
    std::string_view state;  // ready, full, starting or overflow.
};

// How a worker came to its end, as the one who runs it saw it.
struct Ending {
    Reason reason;
    bool never_served = false;  // It went wrong by itself, and had read no caller's request.
};

enum class Weight {
    fits,
    outgrown,
    too_large_unused,  // Its replacement would be as large, so it stays.
};

// The rules of one pool. It has no clock and touches nothing: each event brings the time, and
// leaves actions for the caller to take. An event about a worker or waiter that has already gone
// is ignored, because news and actions cross.
class Pool {
public:
    // How long a worker must live for its start to count as a success.
    static constexpr Duration proof_time = 1s;
    // How long the pool waits for a busy worker that should be back soon, such as one at a chore.
    static constexpr Duration short_wait = 1s;
    // How many shared workers may drain for each place in the pool. Past that, the oldest retires.
    static constexpr std::size_t most_draining = 8;
    // A batch takes no further call that would bring its requests above this.
    static constexpr std::size_t largest_batch = std::size_t{16} << 20U;
    // A worker is sent about so much work ahead, in at most so many calls of at most this size.
    static constexpr Duration work_ahead = 1ms;
    static constexpr std::size_t most_ahead = 256;
    static constexpr std::size_t largest_ahead = std::size_t{16} << 10U;
    // A call that has run for so long has the calls behind it taken back.
    static constexpr Duration slow_lead = 2ms;
    // The same if they are its own client's, and no other worker is free. A deep pipeline keeps all
    // cores busy, so a worker often waits for one longer than `slow_lead`, with no slow call.
    static constexpr Duration slow_own_lead = 20ms;

    Pool(Time now, const Rules& rules, std::uint32_t seed);

    // From callers. Each checkout leads to one Grant or Refuse, unless it is cancelled first.
    void checkout(Time now, Ticket ticket, const Checkout& checkout);
    void checkin(Time now, WorkerId id, Ticket ticket);
    // The holder leaves its worker in an unknown state. The worker retires, unless others share it.
    void give_up(Time now, WorkerId id, Ticket ticket, Reason reason);
    // The worker has been told that all its holders have left, and will soon be checked in.
    void deserted(Time now, WorkerId id);
    // A holder that has lost or given up its worker must cancel or retry. It may retry only if that
    // worker certainly had not read its request. A retry leads to another Grant or Refuse.
    void cancel(Time now, Ticket ticket, ClientId client);
    void retry(Time now, Ticket ticket);
    // A client that is behind with its replies is paused: no more of its checkouts join the queue,
    // except one that it urges.
    void pause(Time now, ClientId client, bool paused);
    void urge(Time now, Ticket ticket, ClientId client);

    // From workers.
    void ready(Time now, WorkerId id);
    // Just before `ready`: it writes each answer before it begins the next call.
    void answers_in_turn(WorkerId id);
    // These calls were sent ahead, and the worker will never begin them. They wait as before.
    void hand_back(Time now, WorkerId id, std::span<const Ticket> tickets);
    void replied(Time now, WorkerId id);
    void tended(Time now, WorkerId id);
    // The worker's group has so much memory. One that is above its limit is let go.
    Weight weighed(Time now, WorkerId id, std::uint64_t bytes);
    // The worker may finish what it has, but is not to be lent again.
    void doubt(Time now, WorkerId id, Reason reason);
    void retire(Time now, WorkerId id, Ending ending);
    void exited(Time now, WorkerId id, Ending ending);

    // From the operator. One reload runs at a time.
    void resize(Time now, std::size_t size, std::size_t max_overflow);
    // A resize stands, unless these rules name other sizes than those before them did.
    Generation reload(Time now, Rules rules);
    // Has a successor take this worker's place, or with `at_once` ends it. It leads to a Replaced.
    void replace(Time now, WorkerId id, bool at_once);
    // Refuses every caller, except the gateway connections that wait already. Once those are
    // served, workers retire as they come back. At `deadline` the rest retire.
    void stop(Time now, Time deadline);

    // To be called once `next_deadline` has come.
    void advance(Time now);
    [[nodiscard]] Time next_deadline() const;

    // Replaces the contents of `actions` with all those not yet taken, in order.
    void take_actions(std::vector<Action>& actions);

    // The time of the last event.
    [[nodiscard]] Time now() const { return now_; }
    [[nodiscard]] const Rules& rules() const { return rules_; }
    [[nodiscard]] const Roster& roster() const { return roster_; }
    [[nodiscard]] Counts counts() const;
    // A call that was sent ahead is a waiter until it begins.
    [[nodiscard]] std::size_t waiting() const { return queue_.size() + roster_.ahead(); }
    [[nodiscard]] bool backing_off() const { return backoff_.failing(); }
    [[nodiscard]] bool stopping() const { return stop_deadline_.has_value(); }
    // Whether enough workers have shown that they work, since the start or the last resize.
    [[nodiscard]] bool established() const { return unproven_ == 0; }

private:
    using Sizes = std::pair<std::size_t, std::size_t>;  // The size, and the overflow.
    struct Reload {
        Generation generation;
        // The new rules until they are adopted, and from then on those to go back to.
        Rules other_rules;
        Generation former_generation;
        Sizes other_sizes;        // As the settings gave them.
        Time deadline = forever;  // How long it waits for a worker to make room.
    };
    // A holder whose worker was retired.
    struct Stranded {
        Caller caller;
        bool may_retry;
    };

    // callers.cpp: who gets which worker.
    void admit(const Caller& caller);
    void serve_waiters();
    void expire(const Waiter& waiter);
    void lend(Caller caller);
    [[nodiscard]] WorkerRecord& choose_worker(const Checkout& checkout);
    void end_leases(WorkerRecord& worker);
    void fill_batch(WorkerRecord& worker);
    Caller take_next_waiter();
    void refuse(Ticket ticket, Refusal refusal);
    void remove_holder(WorkerRecord& worker, Caller holder);
    void strand(const Caller& caller, const WorkerRecord& worker);
    [[nodiscard]] bool has_vacancy() const {
        return roster_.count(Stage::idle) + roster_.vacancies() > 0;
    }
    [[nodiscard]] std::optional<Refusal> closed_to(const Caller& caller) const;
    [[nodiscard]] bool unavailable() const;

    // ahead.cpp: calls that go to a worker before it has answered.
    [[nodiscard]] WorkerRecord* leader_for(const Checkout& checkout);
    void send_ahead(WorkerRecord& worker, const Caller& caller);
    void note_pace(WorkerRecord& worker);
    void watch_lead(WorkerRecord& worker);

    // pool.cpp: the pool as a whole.
    void catch_up(Time now);
    void settle();
    void set_rules(const Rules& rules);

    // workers.cpp: the life of one worker.
    void ring(WorkerRecord& worker, Alarm alarm, Duration lateness);
    void watch_proof(WorkerRecord& worker, Duration lateness);
    void prove(WorkerRecord& worker);
    void start(Stage stage, std::optional<std::size_t> index);
    void take_back(WorkerRecord& worker);
    void probe(WorkerRecord& worker);
    void tend(WorkerRecord& worker, Chore chore);
    void make_idle(WorkerRecord& worker);
    void retire_when_free(WorkerRecord& worker, Reason reason);
    void retire_now(WorkerRecord& worker, Ending ending);

    // sizing.cpp: how many workers there should be.
    void start_missing();
    void retire_surplus();
    void wind_down();
    // How many workers so many holders fill.
    [[nodiscard]] std::size_t in_workers(std::size_t holders) const {
        return rules_.traits.shared() ? holders / rules_.traits.concurrency : holders;
    }
    [[nodiscard]] std::size_t demand() const;
    [[nodiscard]] std::size_t missing() const;
    [[nodiscard]] std::size_t kept() const;
    [[nodiscard]] bool has_surplus() const;
    [[nodiscard]] WorkerRecord& least_valuable_idle();

    // succession.cpp: replacing workers one by one, for a reload or for their age.
    void plan_replacement(WorkerRecord& worker, Reason reason);
    void report_replacements();
    void advance_succession();
    void start_successor();
    [[nodiscard]] std::optional<std::size_t> index_for_successor(std::size_t capacity);
    [[nodiscard]] bool retire_predecessor();
    [[nodiscard]] bool retire_same_index(const WorkerRecord& successor);
    void retire_high_indexes();
    void make_room();
    void promote(WorkerRecord& successor);
    void adopt(Generation generation);
    void fail_reload();
    void on_reload_deadline();
    void end_reload(Reloaded::Verdict verdict);
    [[nodiscard]] bool wants_successor() const;
    [[nodiscard]] bool proposing() const { return reload_ && reload_->generation != generation_; }
    // The worker that tries the settings that a reload proposes.
    [[nodiscard]] bool is_candidate(const WorkerRecord& worker) const {
        return proposing() && worker.generation == reload_->generation;
    }

    Rules rules_;
    Sizes configured_sizes_;  // Before any resize.
    Generation generation_{};
    std::uint64_t reloads_ = 0;
    Time now_;
    Roster roster_;
    Queue queue_;
    Backlog backlog_;
    Homes homes_;
    std::unordered_map<Ticket, Stranded> stranded_;
    Backoff backoff_;
    std::vector<Action> actions_;
    std::chrono::nanoseconds pace_ = slow_lead;  // What recent calls took, on average.

    bool above_size_ = false;  // At the last event, demand and spares exceeded the size.
    Time linger_until_ = Time::min();
    std::size_t unproven_ = 0;  // How many more workers must work before it is `established`.
    std::size_t starts_ = 0;    // Counted to spread out --max-uses; a reload begins again.
    std::optional<Time> stop_deadline_;
    bool serving_last_connections_ = false;  // It is stopping, but some still wait.

    std::optional<Reload> reload_;
    std::set<WorkerId> outdated_;    // Staying, and of another generation.
    std::set<WorkerId> to_replace_;  // For their age or memory, or at the operator's request.
    // The workers that the operator waits for, each with the starts that have failed since.
    std::vector<std::pair<WorkerId, int>> requested_;
    bool owes_retirement_ = false;  // A successor has come, and its predecessor has yet to go.
    Time room_expected_by_ = Time::min();  // When a leaving predecessor should be back.
};

}  // namespace procpool::pool
