#pragma once

#include <string>

#include "base/time.hpp"
#include "worker/activity.hpp"

namespace procpool::worker {

// Decides how a new worker gets its first request, from one look at the worker after another.
//
// The request is best kept back until the worker waits for it. The banner is then over, and the
// request can go in one piece, which a program that takes each read for a request needs. A worker
// that is never seen to wait is given one byte, so that FirstRead can tell when it reads.
class FirstRequest {
public:
    enum class Step { keep_back, send_whole, send_one_byte };

    // Past `patience`, it is not kept back whatever the worker does.
    Step next(const Activity& activity, Duration waited, Duration patience);

private:
    std::string last_nap_;
    int naps_ = 0;
    Duration last_stir_{};
};

}  // namespace procpool::worker
