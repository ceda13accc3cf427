#pragma once

#include <uv.h>

#include <memory>
#include <type_traits>

namespace procpool::io {

// Owns one libuv handle. libuv still uses a handle's memory after it is told to close it, so the
// memory is on the heap and is freed by the loop.
template <class T> class Handle {
public:
    // Returns the status of `init`. Callbacks find `owner` through `owner_of`.
    template <class Init, class... Args>
    int open(void* owner, Init init, uv_loop_t& loop, Args... args) {
        auto fresh = std::make_unique<T>();
        const int status = init(&loop, fresh.get(), args...);
        fresh->data = owner;
        // Even a failed uv_spawn has registered its handle with the loop.
        if (status == 0 || std::is_same_v<T, uv_process_t>) handle_.reset(fresh.release());
        return status;
    }
    void close() { handle_.reset(); }
    [[nodiscard]] T* get() const { return handle_.get(); }

private:
    struct Close {
        void operator()(T* handle) const noexcept {
            uv_close(reinterpret_cast<uv_handle_t*>(handle),
                     [](uv_handle_t* closed) { delete reinterpret_cast<T*>(closed); });
        }
    };
    std::unique_ptr<T, Close> handle_;
};

template <class Owner, class T> Owner& owner_of(T* handle) {
    return *static_cast<Owner*>(handle->data);
}

}  // namespace procpool::io
