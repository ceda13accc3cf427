#pragma once

#include "worker/gate.hpp"
#include "worker/watcher.hpp"

namespace procpool::worker {

// Takes the steps of one wait at a Gate: it looks, surveys and sleeps until the gate opens or
// refuses.
class Vigil : Pinned {
public:
    using Survey = std::function<io::Background::Job(Watcher::Done)>;

    using Ended = std::function<void(bool opened)>;

    Vigil(io::Loop& loop, Gate& gate, const Watcher& watcher, Survey survey, Ended ended);

    // It replaces any earlier wait, and may end before this returns.
    void begin(Duration patience);
    void cancel();

private:
    void take(Gate::Step step);

    Gate& gate_;
    const Watcher& watcher_;
    Survey survey_;
    Ended ended_;
    io::Deferred look_soon_;
    io::Timer look_later_;
    io::Background::Job surveying_;
};

}  // namespace procpool::worker
