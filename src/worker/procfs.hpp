#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace procpool::worker {

struct ProcessEntry {
    pid_t pid = 0;
    pid_t parent = 0;
    pid_t group = 0;
    std::uint64_t resident_bytes = 0;
};

// Every process on the machine. It costs a few system calls for each, so it is not for the loop.
std::vector<ProcessEntry> list_processes();

// The members of every process group. It is ten times quicker, and still not for the loop.
std::map<pid_t, std::vector<pid_t>> list_groups();

// What these processes take together, if that is above the limit, and otherwise 0. It is never less
// than what one of them has resident, and what they share counts once. It is not for the loop.
std::uint64_t bytes_above(std::uint64_t limit, const std::vector<pid_t>& processes);

// Of one process alone.
std::uint64_t resident_bytes(pid_t pid);

// The same, but a page that N processes share counts 1/N. The kernel visits every page for this,
// so it is not for the loop. 0 if it may not be read.
std::uint64_t proportional_bytes(pid_t pid);

// Whether a child has exited or been killed, though we may not have been told yet.
bool is_dying(pid_t child);

enum class PortOwner { nobody, worker, stranger };

// Who listens on a TCP port. The worker is `leader`'s group and descendants, running as `user`.
// It is not for the loop either.
PortOwner find_port_owner(const std::string& port, pid_t leader, uid_t user);

}  // namespace procpool::worker
