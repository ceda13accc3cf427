#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <vector>

// What process groups use. Only `has_run` is quick enough for the loop.
namespace procpool::worker {

// The processes of a group, each with the nanoseconds of processor time that it had had.
using Members = std::map<pid_t, std::int64_t>;

// Finds these groups among our descendants, so adopted orphans too, without a look at the machine's
// other processes. It saves the look below `other_workers`. Both lists are sorted.
std::map<pid_t, Members> find_members(const std::vector<pid_t>& groups,
                                      const std::vector<pid_t>& other_workers);

// Whether one of them has run or gone since. If not, the group cannot have grown.
bool has_run(const Members& members);
// Whether none of them has run since, or wants to.
bool are_asleep(const Members& members);

struct Usage {
    Members members;
    std::size_t threads = 0;
    std::uint64_t resident = 0;  // A page counts for each process that has it.
    std::uint64_t leader_resident = 0;
    bool hidden = false;  // /proc does not show one of the processes.

    // These are measured only under a memory limit.
    std::uint64_t held = 0;     // What counts towards it. It is exact only if it is past the limit.
    bool files_hidden = false;  // /proc does not show what one of the processes has open.
    bool too_many_files = false;
};

// It looks for memfds and the like among the first `most_files` descriptors.
Usage measure_usage(pid_t group, Members members, std::uint64_t memory_limit,
                    std::size_t most_files);

// A page that N processes share counts 1/N. This takes milliseconds. 0 if it may not be read.
std::uint64_t proportional_bytes(const Members& members);

}  // namespace procpool::worker
