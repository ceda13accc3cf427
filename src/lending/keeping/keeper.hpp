#pragma once

#include <map>
#include <memory>

#include "io/graveyard.hpp"
#include "lending/keeping/application.hpp"
#include "lending/keeping/kept_call.hpp"
#include "lending/pools.hpp"

namespace procpool::lending {

// Owns the calls that outlive their callers, and tells their followers what the Store has made
// sure of. A call that has ended is only in the store.
class Keeper : Pinned {
public:
    // Of the questions that wait for the store, beyond --max-kept.
    static constexpr std::size_t room_for_questions = 16 * mebibyte;

    Keeper(io::Loop& loop, io::Log& log, const Pools& pools);
    // Logs how many are lost.
    ~Keeper();

    // Opens the file, if these are the first settings to have one. The calls that wait in it start
    // at the end of this turn, when the pools must be there.
    Outcome configure(const config::Settings& all);

    // Starts the call, unless one with the key of `options.once` has been. The follower gets its
    // outcome; or if it is `submitted`, which needs no key, a reply that is its token.
    void keep(std::shared_ptr<RunningPool> pool, std::string request, CallOptions options,
              bool submitted, Follower& follower);
    // After `patience`, the follower gets PENDING.
    void follow(const std::string& token, Duration patience, Follower& follower);
    // The follower gets an empty reply.
    void cancel(const std::string& token, Follower& follower);

    // ---- The steps of a stop

    // No more calls start.
    void stop_starting();
    // Nobody waits any longer for a call that has not started.
    void stop_waiting();
    // Lets go of the file, if it is `settled`.
    void close() { store_.close(); }
    [[nodiscard]] std::size_t running() const { return running_; }
    // Whether all that has happened is on disk.
    [[nodiscard]] bool settled() const { return store_.idle() && unstored_.empty(); }

    [[nodiscard]] std::size_t count(const std::string& pool) const;
    [[nodiscard]] std::size_t bytes() const { return store_.totals().bytes; }

private:
    friend class KeptCall;
    using Finding = KeptBook::Finding;

    template <class Step, class Done>
    void ask(Follower& follower, std::size_t bytes, Step step, Done done);
    void on_admission(const std::shared_ptr<RunningPool>& pool, Order& order, bool submitted,
                      Finding& finding, Follower* follower);
    KeptCall& add(KeptId id, std::shared_ptr<RunningPool> pool, Order order);
    KeptCall* live(KeptId id);
    void store_outcome(KeptCall& call, const SharedAnswer& whole, const SharedAnswer& kept);
    void conclude(KeptCall& call, const SharedAnswer& outcome);
    void tell_in_turn(Follower& follower, SharedAnswer outcome);
    void tell_followers();
    [[nodiscard]] Failure no_call() const;
    void complain(const Problem& problem);

    void take_up_recovered();
    [[nodiscard]] bool holds_back() const { return stopping_ || store_.stalled(); }
    void put_all_aside();
    void resume_all();
    void resume_later();
    void turn_away(KeptCall& call);

    io::Log& log_;
    const Pools& pools_;
    // The book keeps the limit, so this budget has none, and nothing is ever shed from it.
    Budget budget_;
    Account account_;
    Follower::List untold_;
    Store store_;
    std::map<KeptId, std::unique_ptr<KeptCall>> calls_;
    std::vector<KeptBook::Waiting> recovered_;
    std::vector<io::Callback> unstored_;  // Each tries again to store an outcome.
    std::size_t asked_bytes_ = 0;
    std::size_t running_ = 0;
    bool any_aside_ = false;  // For a stall.
    bool stopping_ = false;
    bool ending_ = false;
    io::Throttle complaints_;
    io::Graveyard<KeptCall> dead_;
    io::Deferred tell_soon_;
    io::Deferred recover_soon_;
    io::Timer retry_;
};

}  // namespace procpool::lending
