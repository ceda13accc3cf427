#pragma once

#include <sys/types.h>

// What Python, Ruby, Perl and PHP need around a fork that they did not ask for. Each is known by
// the functions that it exports; in any other program, these do nothing.
namespace procpool::worker::shim::runtimes {

// Once, before all the others.
void freeze();

void before_fork();
// As fork(2).
pid_t fork();
// Whether every fork must be made so, and none with vfork.
bool does_own_forks();
void after_fork_in_template();
// The directory may be null.
void after_fork_in_worker(const char* temp_directory);

}  // namespace procpool::worker::shim::runtimes
