#pragma once

#include "worker/observing/read_watch.hpp"
#include "worker/speaking/gate.hpp"

namespace procpool::worker {

// Takes the steps of one wait at a Gate: it looks, surveys and sleeps until the gate opens or
// refuses.
class GateWait : Pinned {
public:
    using Ended = std::function<void(bool opened)>;

    GateWait(io::Loop& loop, Gate& gate, const ReadWatch& read_watch, ReadWatch::Start start_survey,
             Ended ended);

    // It replaces any earlier wait, and may end before this returns.
    void begin(Duration patience);
    void cancel();

private:
    void take(Gate::Step step);

    Gate& gate_;
    const ReadWatch& read_watch_;
    ReadWatch::Start start_survey_;
    Ended ended_;
    io::Deferred look_soon_;
    io::Timer look_later_;
    io::Background::Job surveying_;
};

}  // namespace procpool::worker
