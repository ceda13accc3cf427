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
    std::condition_variable changed;
    std::deque<std::function<Callback()>> jobs;
    std::vector<Callback> results;
    uv_async_t* wake = nullptr;
    bool has_thread = false;

    void serve() {
        std::unique_lock lock(mutex);
        while (wake != nullptr) {
            changed.wait(lock, [this] { return !jobs.empty() || wake == nullptr; });
            work(lock);
        }
        has_thread = false;
        changed.notify_all();
    }

    void work(std::unique_lock<std::mutex>& lock) {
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
    shared_->changed.notify_all();
    shared_->changed.wait_for(lock, 1s, [this] { return !shared_->has_thread; });
}

void Background::run(std::function<void()> work) {
    submit([work = std::move(work)] {
        work();
        return Callback();
    });
}

void Background::submit(std::function<Callback()> job) {
    std::unique_lock lock(shared_->mutex);
    shared_->jobs.push_back(std::move(job));
    try {
        if (!shared_->has_thread) start_thread([shared = shared_] { shared->serve(); }).detach();
        shared_->has_thread = true;
    } catch (const std::system_error&) {
        shared_->work(lock);  // With no thread to be had, a stall is better than never.
    }
    lock.unlock();
    shared_->changed.notify_all();
}

}  // namespace procpool::io
