#pragma once

#include <list>
#include <map>
#include <memory>
#include <unordered_map>

#include "io/graveyard.hpp"
#include "lending/call.hpp"
#include "lending/kept_book.hpp"
#include "lending/pools.hpp"

namespace procpool::lending {

constexpr std::size_t longest_once_key = 256;

inline bool keeps_calls(const config::PoolSettings& settings) {
    return settings.keep_results > Duration::zero();
}

// One caller's wait for the outcome of a kept call. Destroying it leaves the call to run on.
class Follower : Pinned {
public:
    // The sink hears one outcome, which may be before the Keeper's method returns.
    Follower(io::Loop& loop, CallSink& sink);
    ~Follower() { leave(); }

    // The id of the call that it follows, which may have been another caller's.
    [[nodiscard]] const std::string& call_id() const { return call_id_; }

private:
    friend class Keeper;
    using List = std::list<Follower*>;

    void join(List& list);
    void leave();
    void tell(worker::Answer answer);

    CallSink& sink_;
    io::Timer patience_;
    List* list_ = nullptr;
    List::iterator place_;
    std::string call_id_;
    std::shared_ptr<const worker::Answer> outcome_;  // While it waits for its turn to be told.
};

// Owns the calls that outlive their callers, and then their outcomes. KeptBook has the rules.
class Keeper : Pinned {
public:
    Keeper(io::Loop& loop, io::Log& log, const Pools& pools);
    // Logs how many are lost.
    ~Keeper();

    void set_limit(std::size_t bytes) { book_.set_limit(bytes); }

    // Starts the call, unless one with the key of `options.once` has been.
    void call_once(std::shared_ptr<RunningPool> pool, std::string request, CallOptions options,
                   Follower& follower);
    // The same, with or without a key. Returns the call's token.
    Result<std::string, Failure> submit(std::shared_ptr<RunningPool> pool, std::string request,
                                        CallOptions options);
    // After `patience`, the follower gets PENDING.
    void follow(const std::string& token, Duration patience, Follower& follower);
    // Nothing, unless there is no such call.
    std::optional<Failure> cancel(const std::string& token);
    // For a stream that has a key.
    static Failure cannot_stream();

    [[nodiscard]] std::size_t count(const std::string& pool) const;
    [[nodiscard]] std::size_t bytes() const { return book_.bytes(); }

private:
    class Kept;
    struct Admitted {
        Kept* kept;
        bool is_new;
    };

    Result<Admitted, Failure> admit(std::shared_ptr<RunningPool> pool, std::string request,
                                    CallOptions options);
    [[nodiscard]] Failure no_call() const;
    void attach(Kept& kept, Follower& follower);
    void finish(Kept& kept, worker::Answer outcome);
    void tell_followers();
    void expire();
    void remove(KeptId id);

    io::Log& log_;
    const Pools& pools_;
    KeptBook book_;
    std::uint64_t seed_;
    // The book keeps the limit, so this budget has none, and nothing is ever shed from it.
    Budget budget_;
    Account account_;
    std::unordered_map<KeptId, std::unique_ptr<Kept>> kept_;
    std::unordered_map<std::string_view, Kept*> tokens_;
    std::map<std::string, std::size_t> counts_;  // By pool.
    Follower::List untold_;
    io::Graveyard<Kept> dead_;
    io::Graveyard<Call> ended_calls_;
    io::Deferred tell_soon_;
    io::Timer expiry_;
};

}  // namespace procpool::lending
