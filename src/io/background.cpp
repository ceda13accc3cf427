#include "io/background.hpp"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <system_error>
#include <utility>

#include "base/invariant.hpp"
#include "io/signals.hpp"

namespace procpool::io {

struct Background::Shared {
    std::mutex mutex;
    std::condition_variable rested;
    std::deque<std::function<Callback()>> jobs;
    std::vector<Callback> results;
    uv_async_t* wake = nullptr;
    bool working = false;

    void work() {
        std::unique_lock lock(mutex);
        while (!jobs.empty()) {
            const auto job = std::move(jobs.front());
            jobs.pop_front();
            lock.unlock();
            Callback result = job();
            lock.lock();
            if (!result || wake == nullptr) continue;
            results.push_back(std::move(result));
            uv_async_send(wake);
        }
        working = false;
        rested.notify_all();
    }

    std::vector<Callback> take_results() {
        const std::lock_guard lock(mutex);
        return std::exchange(results, {});
    }
};

Background::Background(Loop& loop) : shared_(std::make_shared<Shared>()) {
    const uv_async_cb deliver = [](uv_async_t* handle) noexcept {
        for (const Callback& result : owner_of<Shared>(handle).take_results()) result();
    };
    invariant(wake_.open(shared_.get(), uv_async_init, loop.raw(), deliver) == 0,
              "the loop can be woken");
    shared_->wake = wake_.get();
}

Background::~Background() {
    std::unique_lock lock(shared_->mutex);
    shared_->wake = nullptr;
    shared_->jobs.clear();
    shared_->rested.wait_for(lock, 1s, [this] { return !shared_->working; });
}

void Background::run(std::function<void()> work) {
    submit([work = std::move(work)] {
        work();
        return Callback();
    });
}

void Background::submit(std::function<Callback()> job) {
    {
        const std::lock_guard lock(shared_->mutex);
        shared_->jobs.push_back(std::move(job));
        if (std::exchange(shared_->working, true)) return;
    }
    try {
        start_thread([shared = shared_] { shared->work(); }).detach();
    } catch (const std::system_error&) {
        shared_->work();  // With no thread to be had, a stall is better than never.
    }
}

std::size_t Background::pending() const {
    const std::lock_guard lock(shared_->mutex);
    return shared_->jobs.size();
}

void Background::finish() {
    std::unique_lock lock(shared_->mutex);
    shared_->rested.wait(lock, [this] { return !shared_->working; });
}

}  // namespace procpool::io
