#pragma once

#include <functional>
#include <memory>

#include "io/loop.hpp"

namespace procpool::io {

// Runs what may block for long, one job after another, on a thread that starts with the first.
// Not libuv's threads: if it cannot start those, it aborts.
class Background : Pinned {
public:
    // While it is kept, the job's result is wanted.
    using Job = std::shared_ptr<void>;

    explicit Background(Loop& loop);
    // Drops the jobs that have not begun, and gives the one that has a second.
    ~Background();

    // `work` must own all that it uses.
    void run(std::function<void()> work);
    // `done` gets its result, on the loop.
    template <class Work, class Done> [[nodiscard]] Job run(Work work, Done done) {
        const auto wanted = std::make_shared<Done>(std::move(done));
        submit([work = std::move(work), receiver = std::weak_ptr(wanted)]() -> Callback {
            return [result = work(), receiver]() mutable {
                if (const auto callback = receiver.lock()) (*callback)(std::move(result));
            };
        });
        return wanted;
    }

private:
    struct Shared;
    void submit(std::function<Callback()> job);

    std::shared_ptr<Shared> shared_;  // The thread outlives this if its job never returns.
    Handle<uv_async_t> wake_;
};

}  // namespace procpool::io
