#pragma once

#include <functional>
#include <unordered_map>
#include <unordered_set>

#include "io/loop.hpp"

namespace procpool::worker {

// Adopts what workers orphan, reaps it, and in the end kills it.
class Reaper : Pinned {
public:
    using Exited = std::function<void(int status, int signal)>;

    explicit Reaper(io::Loop& loop);
    // Kills every adopted process, and waits for it.
    ~Reaper();

    // These children are libuv's to reap.
    void leave_alone(pid_t worker) { workers_.insert(worker); }
    // Tells how an adopted child ends. False if it is no such child, or is followed already.
    bool follow(pid_t child, Exited exited);
    // Undoes either.
    void forget(pid_t worker);

    // Stops at a worker that has exited, so it needs calling again once libuv has seen to that.
    void reap();

private:
    std::unordered_set<pid_t> workers_;
    std::unordered_map<pid_t, Exited> followed_;
    std::unordered_set<pid_t> inherited_;  // From before the exec, such as `2> >(logger)`.
    io::Signal child_exited_;
};

}  // namespace procpool::worker
