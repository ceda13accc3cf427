#include "io/operator_signal.hpp"

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>

#include "base/invariant.hpp"

namespace procpool::io {
namespace {

std::array<std::atomic<uv_async_t*>, NSIG> signal_watchers;

void wake_signal_watcher(int number) {
    const int error = errno;
    uv_async_send(signal_watchers.at(static_cast<std::size_t>(number)));
    errno = error;
}

}  // namespace

OperatorSignal::OperatorSignal(Loop& loop, int number, Callback callback)
    : number_(number), callback_(std::move(callback)) {
    const uv_async_cb call = [](uv_async_t* handle) noexcept {
        owner_of<OperatorSignal>(handle).callback_();
    };
    invariant(handle_.open(this, uv_async_init, loop.raw(), call) == 0, "signals can be watched");
    signal_watchers.at(static_cast<std::size_t>(number)) = handle_.get();
    struct sigaction action {};
    action.sa_handler = wake_signal_watcher;
    action.sa_flags = SA_RESTART;
    ::sigfillset(&action.sa_mask);
    ::sigaction(number, &action, nullptr);
}

OperatorSignal::~OperatorSignal() { std::signal(number_, SIG_DFL); }

}  // namespace procpool::io
