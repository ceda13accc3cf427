#pragma once

#include <pthread.h>

#include "base/pinned.hpp"

// Guards against what can end a function of the client at any point: std::bad_alloc, and the
// unwinding of a cancelled thread.
namespace procpool::client {

// Drops a connection if the scope is left before `done`.
template <class Droppable> class DropUnlessDone : Pinned {
public:
    explicit DropUnlessDone(Droppable& connection) : connection_(&connection) {}
    ~DropUnlessDone() {
        if (connection_ != nullptr) connection_->drop();
    }

    void done() { connection_ = nullptr; }

private:
    Droppable* connection_;
};

// Puts off a cancellation until the scope has ended. Inside a destructor, one ends the process.
class Uncancellable : Pinned {
public:
    Uncancellable() { ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
    ~Uncancellable() { ::pthread_setcancelstate(before_, nullptr); }

private:
    int before_ = PTHREAD_CANCEL_ENABLE;
};

}  // namespace procpool::client
