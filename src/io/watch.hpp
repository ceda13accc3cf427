#pragma once

#include <poll.h>

#include "base/fd.hpp"
#include "io/loop.hpp"

namespace procpool::io {

struct Readiness {
    bool read = false;
    bool write = false;
    bool operator==(const Readiness&) const = default;
};

// The poll events that hold for a descriptor right now.
inline int poll_now(int fd, short events) {
    pollfd state{.fd = fd, .events = events, .revents = 0};
    return ::poll(&state, 1, 0) > 0 ? state.revents : 0;
}

// Owns a descriptor, and calls back while it is ready. Reading and writing are left to the owner:
// libuv's streams lose the end of a terminal's output, and cannot be drained on demand.
class Watch : Pinned {
public:
    Watch(Loop& loop, std::function<void(Readiness)> callback)
        : loop_(loop), callback_(std::move(callback)) {}

    // The descriptor becomes non-blocking when it is first waited for.
    void open(Fd fd) { fd_ = std::move(fd); }
    // Costs nothing if it is what was wanted already.
    void want(Readiness wanted);
    Fd release();
    void close() { release(); }

    explicit operator bool() const { return static_cast<bool>(fd_); }
    [[nodiscard]] int fd() const { return fd_.get(); }

private:
    Loop& loop_;
    std::function<void(Readiness)> callback_;
    Fd fd_;  // Closed after the handle, which still refers to it.
    Handle<uv_poll_t> handle_;
    Readiness wanted_;
};

}  // namespace procpool::io
