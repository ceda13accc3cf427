#include "io/loop.hpp"

#include <algorithm>
#include <utility>

#include "base/invariant.hpp"

namespace procpool::io {

Loop::Loop() {
    invariant(uv_loop_init(&loop_) == 0, "there are descriptors for an event loop");
    stay_awake_.open(this, uv_idle_init, loop_);
    before_poll_.open(this, uv_prepare_init, loop_);
    uv_prepare_start(before_poll_.get(),
                     [](uv_prepare_t* handle) noexcept { owner_of<Loop>(handle).end_turn(); });
    after_poll_.open(this, uv_check_init, loop_);
    uv_check_start(after_poll_.get(), [](uv_check_t* handle) noexcept {
        // libuv read the clock as the poll returned, before the callbacks of its events.
        auto& loop = owner_of<Loop>(handle);
        loop.woke_at_ = loop.turn_began();
    });
}

Loop::~Loop() {
    before_poll_.close();
    after_poll_.close();
    stay_awake_.close();
    run();
    invariant(uv_loop_close(&loop_) == 0, "every handle was closed");
}

void Loop::end_turn() {
    const bool lull = after_turn_.empty();
    for (Deferred* task : next_turn_) {
        if (task == nullptr) continue;
        task->list_ = nullptr;
        task->schedule();
    }
    next_turn_.clear();
    run(after_turn_);
    if (!at_lull_.empty()) {
        if (const Time until = lull ? forever : now(); until >= lull_due_) run_due_at_lull(until);
    }
    longest_turn_ = std::max(longest_turn_, now() - woke_at_);
    const bool awake = !at_lull_.empty() || !next_turn_.empty();
    if (std::exchange(awake_, awake) == awake) return;
    awake ? uv_idle_start(stay_awake_.get(), [](uv_idle_t*) {}) : uv_idle_stop(stay_awake_.get());
}

void Loop::run_due_at_lull(Time until) {
    lull_due_ = forever;
    std::size_t kept = 0;
    for (Deferred* task : at_lull_) {
        if (task == nullptr) continue;
        if (task->due_ <= until) {
            task->list_ = nullptr;
            task->schedule();
        } else {
            at_lull_[task->place_ = kept++] = task;
            lull_due_ = std::min(lull_due_, task->due_);
        }
    }
    at_lull_.resize(kept);
    run(after_turn_);
}

void Deferred::schedule_at_lull(Duration patience) {
    if (list_ != nullptr) return;
    join(loop_.at_lull_);
    due_ = now() + patience;
    loop_.lull_due_ = std::min(loop_.lull_due_, due_);
}

void Loop::run(Tasks& tasks) {
    // By index, since a callback may schedule more.
    for (std::size_t next = 0; next < tasks.size();) {
        Deferred* task = std::exchange(tasks[next++], nullptr);
        if (task == nullptr) continue;
        task->list_ = nullptr;
        task->callback_();
    }
    tasks.clear();
}

void Timer::set(Time due) {
    due_ = std::min(due, forever);
    // One that rings too early is set again then, which is cheaper than moving it each time.
    if (due_ < armed_for_) return arm();
    if (pending() || armed_for_ == forever) return;
    armed_for_ = forever;
    uv_timer_stop(handle_.get());
}

void Timer::arm() {
    armed_for_ = due_;
    if (handle_.get() == nullptr) handle_.open(this, uv_timer_init, loop_.raw());
    // Never 0: libuv 1.44 would run such a timer again and again without polling in between.
    const std::int64_t delay = std::chrono::ceil<std::chrono::milliseconds>(due_).count() -
                               static_cast<std::int64_t>(uv_now(&loop_.raw()));
    const auto ring = [](uv_timer_t* handle) noexcept {
        auto& timer = owner_of<Timer>(handle);
        timer.armed_for_ = forever;
        if (!timer.pending()) return;
        if (now() < timer.due_) return timer.arm();
        timer.due_ = forever;
        timer.callback_();
    };
    uv_timer_start(handle_.get(), ring,
                   static_cast<std::uint64_t>(std::max<std::int64_t>(1, delay)), 0);
}

Signal::Signal(Loop& loop, int number, Callback callback) : callback_(std::move(callback)) {
    invariant(handle_.open(this, uv_signal_init, loop.raw()) == 0, "signals can be watched");
    uv_signal_start(
        handle_.get(),
        [](uv_signal_t* handle, int) noexcept { owner_of<Signal>(handle).callback_(); }, number);
}

}  // namespace procpool::io
