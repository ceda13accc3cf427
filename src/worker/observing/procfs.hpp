#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

#include "base/fd.hpp"

namespace procpool::worker {

struct ProcessEntry {
    pid_t pid = 0;
    pid_t parent = 0;
    pid_t group = 0;
    std::uint64_t resident_bytes = 0;
};

// Every process on the machine. It costs a few system calls for each, so it is not for the loop.
std::vector<ProcessEntry> list_processes();

// Of one process alone.
std::uint64_t resident_bytes(pid_t pid);

// Whether a child has exited or been killed, though we may not have been told yet.
bool is_dying(pid_t child);
// The same for a child that is asked often. Opening the file costs more than reading it, so
// `stat_file` keeps it open.
bool is_dying(pid_t child, Fd& stat_file);

enum class PortOwner { nobody, worker, stranger };

// Who listens on a TCP port. The worker is `leader`'s group and descendants, running as `user`.
// It is not for the loop either.
PortOwner find_port_owner(const std::string& port, pid_t leader, uid_t user);

}  // namespace procpool::worker
