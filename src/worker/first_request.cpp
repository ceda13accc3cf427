#include "worker/first_request.hpp"

namespace procpool::worker {

FirstRequest::Step FirstRequest::next(const Activity& activity, Duration waited,
                                      Duration patience) {
    if (activity.awaits_input) return Step::send_whole;
    if (activity.running || activity.has_alarm) last_stir_ = waited;
    if (!activity.nap.empty() && activity.nap != last_nap_) {
        last_nap_ = activity.nap;
        ++naps_;
    }
    // It may look for input between its naps, or have passed its stdin to a process that is not
    // its own, as ssh can.
    const bool may_want_it = activity.hidden || naps_ > 3 || waited - last_stir_ > 1s;
    return may_want_it || waited > patience ? Step::send_one_byte : Step::keep_back;
}

}  // namespace procpool::worker
