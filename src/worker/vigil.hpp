#pragma once

#include "worker/gate.hpp"
#include "worker/watcher.hpp"

namespace procpool::worker {

// Takes the steps of one wait at a Gate: it looks, surveys and sleeps until the gate opens.
class Vigil : Pinned {
public:
    using Survey = std::function<io::Background::Job(Watcher::Done)>;

    Vigil(io::Loop& loop, Gate& gate, const Watcher& watcher, Survey survey, io::Callback opened);

    // The gate may open before this returns.
    void begin(Duration patience) { take(gate_.begin_wait(io::now(), patience)); }
    void cancel();

private:
    void take(Gate::Step step);

    Gate& gate_;
    const Watcher& watcher_;
    Survey survey_;
    io::Callback opened_;
    io::Deferred look_soon_;
    io::Timer look_later_;
    io::Background::Job surveying_;
};

}  // namespace procpool::worker
