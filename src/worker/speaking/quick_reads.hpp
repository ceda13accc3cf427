#pragma once

#include <algorithm>

namespace procpool::worker {

// Decides when to read for a reply straight after writing its request. A quick worker on the
// supervisor's own core has answered before the write returns, and reading at once then saves a
// turn of the loop. Anywhere else the read is wasted, so misses make it ever rarer.
class QuickReads {
public:
    bool worth_trying() {
        if (skips_ == 0) return true;
        --skips_;
        return false;
    }

    void record(bool hit) {
        penalty_ = hit ? penalty_ / 2 : std::min(penalty_ * 2 + 1, longest_penalty);
        skips_ = hit ? 0 : penalty_ / 4;
        // The loop has other things to look at.
        if (hit && ++hits_ % longest_run == 0) skips_ = 1;
    }

private:
    static constexpr unsigned longest_penalty = 16383;
    static constexpr unsigned longest_run = 32;

    unsigned penalty_ = 0;
    unsigned skips_ = 0;
    unsigned hits_ = 0;
};

}  // namespace procpool::worker
