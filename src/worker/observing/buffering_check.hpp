#pragma once

#include <algorithm>

#include "worker/observing/read_watch.hpp"

namespace procpool::worker {

// Notices a worker that owes its first output but waits for input, as one does that buffers. One
// that is only slow to load or to work does not wait.
class BufferingCheck : Pinned {
public:
    // `lasted` is called once, when that has been seen twice and a second has passed.
    BufferingCheck(io::Loop& loop, ReadWatch::Start survey, io::Callback lasted)
        : lasted_(std::move(lasted)), timer_(loop, [this, survey = std::move(survey)] {
              surveying_ = survey([this](const Survey& found) { judge(found); });
          }) {}

    void begin() {
        began_ = io::now();
        timer_.set_after(shortest_delay);
    }
    void end() {
        timer_.cancel();
        surveying_ = {};
        waits_ = false;
    }
    [[nodiscard]] bool waits() const { return waits_; }

private:
    static constexpr Duration shortest_delay = 20ms;

    void judge(const Survey& found) {
        const Duration passed = io::now() - began_;
        // A second thread may wait while the first works.
        const bool waits = found.plain && found.waits[0].thread == found.waits[0].process;
        const bool waited = std::exchange(waits_, waits);
        if (waited && waits_ && passed > 1s) return lasted_();
        timer_.set_after(std::clamp<Duration>(passed / 2, shortest_delay, 1s));
    }

    io::Callback lasted_;
    io::Timer timer_;
    io::Background::Job surveying_;
    Time began_{};
    bool waits_ = false;
};

}  // namespace procpool::worker
