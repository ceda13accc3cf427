// An unmodified program serves forks from a signal handler, which the template never leaves.
//
// The signal interrupts the program's wait for work. Each fork puts its own streams in place and
// returns from the handler, and the kernel then restarts the wait, on the new stream. Wrapping
// `read` would not do, since stdio calls it inside the C library.
//
// The program is known to be in that one system call, so the handler may call malloc. But the
// program is often inside stdio, and has the lock of the stream that it reads; see
// stream_locks.hpp.

#include "freezing.hpp"

#include <sys/socket.h>
#include <ucontext.h>

#include <cerrno>
#include <csignal>
#include <cstdint>

#include "fork_server.hpp"
#include "runtimes.hpp"
#include "stream_locks.hpp"
#include "worker/preload/shim_protocol.hpp"

namespace procpool::worker::shim {
namespace {

bool frozen = false;

// A handler of the program's own may have run since the supervisor looked.
bool still_waits([[maybe_unused]] const mcontext_t& machine,
                 [[maybe_unused]] std::uintptr_t stack) {
#if defined(__x86_64__)
    return static_cast<std::uintptr_t>(machine.gregs[REG_RSP]) == stack;
#elif defined(__aarch64__)
    return machine.sp == stack;
#else
    return true;
#endif
}

void on_freeze_signal(int /*number*/, siginfo_t* info, void* context) {
    const int interrupted_errno = errno;
    const auto& interrupted = *static_cast<ucontext_t*>(context);
    if (still_waits(interrupted.uc_mcontext,
                    reinterpret_cast<std::uintptr_t>(info->si_value.sival_ptr))) {
        frozen = true;
        restore_signals_in_forks(interrupted.uc_sigmask);
        ::signal(freeze_signal, SIG_DFL);
        ::close(image_fd);
        note_stream_locks();
        runtimes::serve();
        report_fork();  // After the program's fork hooks, since it has no other way to be ready.
    } else {
        const auto missed = Message::missed;
        ::send(control_fd, &missed, sizeof missed, MSG_NOSIGNAL);
    }
    errno = interrupted_errno;
}

}  // namespace

void await_freeze() {
    runtimes::watch();
    struct sigaction action {};
    action.sa_sigaction = on_freeze_signal;
    action.sa_flags = SA_SIGINFO | SA_RESTART;
    ::sigfillset(&action.sa_mask);  // In place of `block_signals`.
    ::sigaction(freeze_signal, &action, nullptr);
}

bool is_frozen() { return frozen; }

}  // namespace procpool::worker::shim
