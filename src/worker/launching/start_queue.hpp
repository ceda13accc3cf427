#pragma once

#include <deque>
#include <memory>

#include "io/loop.hpp"

namespace procpool::worker {

// Paces the starts of all pools, since each holds up the loop. A turn has at most one urgent start
// and one other, so neither kind waits for the other. A pool has one place in it at a time.
class StartQueue : Pinned {
public:
    // Dropping it gives up the place.
    using Place = std::shared_ptr<void>;

    explicit StartQueue(io::Loop& loop) : turn_(loop, [this] { take_turn(); }) {}

    [[nodiscard]] Place join(io::Callback start, bool urgent = false) {
        auto place = std::make_shared<io::Callback>(std::move(start));
        (urgent ? urgent_ : others_).push_back(place);
        turn_.schedule_next_turn();
        return place;
    }

private:
    using Queue = std::deque<std::weak_ptr<io::Callback>>;

    void take_turn() {
        for (Queue* queue : {&urgent_, &others_}) {
            std::shared_ptr<io::Callback> start;
            for (; !start && !queue->empty(); queue->pop_front()) start = queue->front().lock();
            if (start) (*start)();
        }
        if (!urgent_.empty() || !others_.empty()) turn_.schedule_next_turn();
    }

    Queue urgent_;
    Queue others_;
    io::Deferred turn_;
};

}  // namespace procpool::worker
