#pragma once

#include "io/loop.hpp"

namespace procpool::io {

// Like Signal, but no flood of other signals can make it miss one. libuv queues all signals in one
// pipe, and drops those that do not fit. Here, those of one number in one turn count as one.
class OperatorSignal : Pinned {
public:
    OperatorSignal(Loop& loop, int number, Callback callback);
    ~OperatorSignal();

private:
    int number_;
    Callback callback_;
    Handle<uv_async_t> handle_;
};

}  // namespace procpool::io
