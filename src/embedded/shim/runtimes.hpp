#pragma once

#include <sys/types.h>

// What Python, Ruby, Perl, PHP and R need around a fork that they did not ask for. Each is known by
// the functions that it exports; in any other program, these do nothing.
namespace procpool::worker::shim::runtimes {

// Once, before all the others.
void freeze();

// The threads and descriptors of the runtime's own, which it makes anew in a fork.
long renewed_threads();
bool renews(int fd);

void before_fork();
// Whether it must make every fork itself, with `fork_twice`.
bool does_own_forks();
// Returns 0 in a grandchild, which has called `settle` before any hook of the program's. Returns
// the pid of the child, which exits at once, or -1.
pid_t fork_twice(void (*settle)());
void after_fork_in_template();
// The directory may be null.
void after_fork_in_worker(const char* temp_directory);

}  // namespace procpool::worker::shim::runtimes
