#include "io/watch.hpp"

#include "base/invariant.hpp"

namespace procpool::io {

void Watch::want(Readiness wanted) {
    if (wanted == wanted_ || !fd_) return;
    wanted_ = wanted;
    if (handle_.get() == nullptr) {
        invariant(handle_.open(this, uv_poll_init, loop_.raw(), fd()) == 0, "it can be polled");
    }
    const auto on_event = [](uv_poll_t* handle, int status, int events) noexcept {
        auto& watch = owner_of<Watch>(handle);
        // After an error libuv has stopped polling. The next read or write will say what it was.
        if (status < 0) {
            const Readiness both = std::exchange(watch.wanted_, {});
            watch.want(both);
            return watch.callback_(both);
        }
        watch.callback_({(events & UV_READABLE) != 0, (events & UV_WRITABLE) != 0});
    };
    uv_poll_start(handle_.get(), (wanted.read ? UV_READABLE : 0) | (wanted.write ? UV_WRITABLE : 0),
                  on_event);
}

Fd Watch::release() {
    handle_.close();
    wanted_ = {};
    return std::move(fd_);
}

}  // namespace procpool::io
