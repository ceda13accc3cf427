#pragma once

#include <csignal>
#include <thread>
#include <utility>

// Which signals reach the process, and which of its threads they reach.
namespace procpool::io {

// For a process that starts others and writes to them.
inline void take_charge_of_signals() {
    // Both come back as errors from write.
    std::signal(SIGPIPE, SIG_IGN);
    std::signal(SIGXFSZ, SIG_IGN);
    // A mask is inherited through exec, and a blocked SIGCHLD would hide every exit.
    sigset_t none;
    ::sigemptyset(&none);
    ::pthread_sigmask(SIG_SETMASK, &none, nullptr);
}

// In this thread, blocks those that an operator sends. Returns the mask as it was.
inline sigset_t block_operator_signals() {
    sigset_t blocked;
    sigset_t before;
    ::sigemptyset(&blocked);
    for (const int number : {SIGTERM, SIGINT, SIGQUIT, SIGHUP, SIGUSR1, SIGUSR2}) {
        ::sigaddset(&blocked, number);
    }
    ::pthread_sigmask(SIG_BLOCK, &blocked, &before);
    return before;
}

// A thread that leaves those signals to the main one.
template <class Work> std::thread start_thread(Work work) {
    struct Restore {
        sigset_t mask = block_operator_signals();
        ~Restore() { ::pthread_sigmask(SIG_SETMASK, &mask, nullptr); }
    };
    const Restore restore;
    return std::thread(std::move(work));
}

}  // namespace procpool::io
