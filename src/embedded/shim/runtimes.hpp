#pragma once

#include <sys/types.h>

#include <array>

// What Python, Ruby, Perl, PHP and R need around a fork that they did not ask for. Each is known by
// the functions that it exports; in any other program, these do nothing.
namespace procpool::worker::shim::runtimes {

// Once, before the program begins.
void watch();

// Once, before all that follow.
void freeze();

// The threads and descriptors of the runtime's own, which it makes anew in a fork.
long renewed_threads();
bool renews(int fd);

void before_fork();
// Whether it must make every fork itself, with `fork_twice`.
bool does_own_forks();
// Returns 0 in a grandchild, which has called `settle` before any hook of the program's. Returns
// the pid of the child, which calls `in_between` and exits at once, or -1.
pid_t fork_twice(void (*in_between)(), void (*settle)());
void after_fork_in_template();

// TMPDIR and HOME. One with an empty value stays as it is.
struct Variable {
    const char* name;
    const char* value;
};
using Variables = std::array<Variable, 2>;
void after_fork_in_worker(const Variables& own);

}  // namespace procpool::worker::shim::runtimes
