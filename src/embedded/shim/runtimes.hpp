#pragma once

// What Python, Ruby, Perl, PHP and R need around a fork that they did not ask for. Each is known by
// the functions that it exports; in any other program, these do nothing more than fork.
namespace procpool::worker::shim::runtimes {

// Once, before the program begins.
void watch();

// Runs the loop of fork_server.hpp, up to the report. Returns only in a worker.
void serve();

// Whether this program has that interpreter in it, though the interpreter may not have begun.
bool has_python();
bool has_ruby();
// Gives Ruby the steps of fork_server.hpp, as methods of the module ProcpoolShim.
void define_ruby_steps();

// The threads and descriptors of the runtime's own, which it makes anew in a fork.
long renewed_threads();
bool renews(int fd);

}  // namespace procpool::worker::shim::runtimes
