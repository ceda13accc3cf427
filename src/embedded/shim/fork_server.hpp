#pragma once

#include <sys/types.h>

#include <csignal>

// The steps of a template. Only the call of fork is left to the caller, since a language's own
// fork also runs its hooks and restarts its timers. Every template runs this loop:
//
//     loop:
//         divert_fork()          after the program's fork hooks
//         child = fork()
//         if child is 0: break
//         await_order(child)
//     enter_fork()               before the program's fork hooks
//     report_fork()
//
// The first fork is a trial, which exits in `enter_fork`. Some libraries end their threads at a
// fork, so the supervisor counts the threads only after it.
namespace procpool::worker::shim {

using Fork = pid_t (*)();

// Once, before the program can register fork hooks of its own.
void register_fork_hook();

// Before the loop, so that no handler of the program's runs in the template. Ruby's handler for
// SIGCHLD would end the wait for an order. Each fork gets the program's mask back.
void block_signals();
// The same, for a caller that has blocked them already. `mask` is the program's.
void restore_signals_in_forks(const sigset_t& mask);

// Has the next call of fork make a worker.
void divert_fork();
// What the shim's own `fork` does. `plain` is that of the C library.
pid_t fork_or_divert(Fork plain);

// Finishes with the last fork, whose result was `child`: a pid, or an errno with a minus sign.
// Exits when the supervisor has gone.
void await_order(pid_t child);

void enter_fork();
// Tells the supervisor that the worker exists.
void report_fork();

// A fork's TMPDIR, HOME and PWD, for a runtime that has a copy of the environment. A variable with
// an empty value stays as it is.
struct Variable {
    const char* name;
    const char* value;
};
struct Variables {
    Variable temp_directory;
    Variable home;
    Variable directory;
};
Variables own_variables();

}  // namespace procpool::worker::shim
