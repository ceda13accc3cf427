#pragma once

#include <uv.h>

#include <functional>
#include <utility>
#include <vector>

#include "base/pinned.hpp"
#include "base/time.hpp"
#include "io/handle.hpp"

namespace procpool::io {

// None of the classes here may be destroyed by its own callback: do that from another Deferred.
using Callback = std::function<void()>;

class Deferred;

inline Time now() { return Time(static_cast<Time::rep>(uv_hrtime() / 1000)); }

// The event loop. It must outlive everything that was made with it.
class Loop : Pinned {
public:
    Loop();
    ~Loop();

    void run() { uv_run(&loop_, UV_RUN_DEFAULT); }
    void stop() { uv_stop(&loop_); }
    uv_loop_t& raw() { return loop_; }
    // When this turn began, to the millisecond. Cheaper than `now`.
    [[nodiscard]] Time turn_began() const { return std::chrono::milliseconds(uv_now(&loop_)); }
    // The longest that anything has had to wait for the loop, to within a millisecond.
    [[nodiscard]] Duration longest_turn() const { return longest_turn_; }

private:
    friend class Deferred;
    using Tasks = std::vector<Deferred*>;

    void end_turn();
    void run_due_at_lull(Time until);
    static void run(Tasks& tasks);

    uv_loop_t loop_{};
    Handle<uv_prepare_t> before_poll_;
    Handle<uv_check_t> after_poll_;
    Handle<uv_idle_t> stay_awake_;
    Tasks after_turn_;
    Tasks next_turn_;
    Tasks at_lull_;
    Time lull_due_ = forever;  // When the first of `at_lull_` is due.
    Time woke_at_ = forever;
    Duration longest_turn_{};
    bool awake_ = false;
};

// Runs once, however often it was scheduled.
class Deferred : Pinned {
public:
    Deferred(Loop& loop, Callback callback) : loop_(loop), callback_(std::move(callback)) {}
    ~Deferred() { cancel(); }

    // After all the events of this turn.
    void schedule() { join(loop_.after_turn_); }
    // After the first turn that brings no work, so always before the loop sleeps; or if there
    // is no such lull, after `patience`.
    void schedule_at_lull(Duration patience);
    // Once everything else has had a turn: for work that has used up its share of this one.
    void schedule_next_turn() { join(loop_.next_turn_); }
    void cancel() {
        if (list_ != nullptr) (*std::exchange(list_, nullptr))[place_] = nullptr;
    }

private:
    friend class Loop;

    void join(Loop::Tasks& list) {
        if (list_ != nullptr) return;
        list_ = &list;
        place_ = list.size();
        list.push_back(this);
    }

    Loop& loop_;
    Callback callback_;
    Loop::Tasks* list_ = nullptr;
    std::size_t place_ = 0;
    Time due_{};  // If no lull comes.
};

class Timer : Pinned {
public:
    Timer(Loop& loop, Callback callback) : loop_(loop), callback_(std::move(callback)) {}

    // Replaces the earlier setting. It never rings early, and at `forever` not at all.
    void set(Time due);
    void set_after(Duration delay) { set(now() + delay); }
    void cancel() { set(forever); }
    // Like `cancel`, for a timer that is about to be set again. It is cheaper, but the loop may
    // wake once for nothing.
    void suspend() { due_ = forever; }
    [[nodiscard]] Time due() const { return due_; }
    [[nodiscard]] bool pending() const { return due_ < forever; }

private:
    void arm();

    Loop& loop_;
    Callback callback_;
    Handle<uv_timer_t> handle_;
    Time due_ = forever;
    Time armed_for_ = forever;
};

class Signal : Pinned {
public:
    Signal(Loop& loop, int number, Callback callback);

private:
    Callback callback_;
    Handle<uv_signal_t> handle_;
};

}  // namespace procpool::io
