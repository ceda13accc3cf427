// kill, before Linux 6.12. There a worker may not signal its own child, so it could not end a
// process pool. But it may trace the child, and a tracer can hand over any signal.

#include <sys/ptrace.h>
#include <sys/wait.h>

#include <csignal>

#include "standins.hpp"

namespace procpool::standins {
namespace {

bool trace(long request, pid_t pid, long signal) {
    return ::syscall(SYS_ptrace, request, pid, 0L, signal) == 0;
}

// Attaching sends SIGSTOP, and our signal takes its place.
bool hand_over(pid_t pid, int signal) {
    if (!trace(PTRACE_ATTACH, pid, 0)) return has_ended(pid);
    for (int status = 0; ::waitpid(pid, &status, __WALL) == pid && WIFSTOPPED(status);) {
        if (WSTOPSIG(status) == SIGSTOP) {
            return trace(signal == SIGKILL ? PTRACE_KILL : PTRACE_DETACH, pid, signal);
        }
        // The trap comes from an exec, and only because it is traced.
        trace(PTRACE_CONT, pid, WSTOPSIG(status) == SIGTRAP ? 0 : WSTOPSIG(status));
    }
    return true;
}

// The tracer is a process of its own, or the program's `wait` would see the stop. It has no exit
// signal, which hides it from that `wait` too.
int signal_by_tracing(pid_t pid, int signal) {
    sigset_t all;
    sigset_t before;
    ::sigfillset(&all);
    ::sigprocmask(SIG_BLOCK, &all, &before);
    const auto tracer = static_cast<pid_t>(::syscall(SYS_clone, 0L, 0L, 0L, 0L, 0L));
    if (tracer == 0) ::_exit(hand_over(pid, signal) ? 0 : 1);
    int status = 1;
    while (tracer > 0 && ::waitpid(tracer, &status, __WALL) < 0 && errno == EINTR) continue;
    ::sigprocmask(SIG_SETMASK, &before, nullptr);
    return status == 0 ? 0 : fail(EPERM);
}

[[gnu::constructor]] void after_exec() { trust_own_worker(); }

}  // namespace

#pragma GCC visibility push(default)
extern "C" {
int kill(pid_t pid, int sig) noexcept {
    if (::syscall(SYS_kill, pid, sig) == 0) return 0;
    if (errno != EPERM || pid <= 0) return -1;
    const pid_t group = ::getpgid(pid);
    if (group != ::getpgrp()) return fail(group < 0 ? ESRCH : EPERM);
    if (sig < 0 || sig >= NSIG) return fail(EINVAL);
    return sig == 0 ? 0 : signal_by_tracing(pid, sig);
}
pid_t fork() noexcept {
    const pid_t child = PROCPOOL_NEXT(fork)();
    if (child == 0) trust_own_worker();
    return child;
}
}
#pragma GCC visibility pop

}  // namespace procpool::standins
