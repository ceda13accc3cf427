#pragma once

#include <sys/types.h>

#include <cstdint>
#include <vector>

#include "base/result.hpp"
#include "worker/preload/shim_protocol.hpp"

// What /proc tells of a template. None of it is for the loop. A problem continues the sentence
// "the template ...".
namespace procpool::worker {

// A pipe, socket or terminal, under whatever descriptors a program has it.
struct FileId {
    dev_t device = 0;
    ino_t inode = 0;

    static FileId of(int fd);
    bool operator==(const FileId&) const = default;
};

// What a program that is loading was doing at one moment.
struct Sighting {
    enum class Kind {
        busy,
        polling,  // Perhaps for work, and perhaps for something that it needs to load.
        hidden,   // The kernel does not let us see.
        waiting,  // In a read of its requests, or an accept on its listener.
    };

    Kind kind = Kind::busy;
    std::uintptr_t stack = 0;  // Its stack pointer, if it is waiting.
    bool has_shim = false;
};

// A problem if it has begun to wait for `work` in a way that cannot be frozen.
Result<Sighting> look_at_template(pid_t pid, FileId work);

// What each fork of a frozen template must change, or why it cannot be forked. `streams` are in the
// order of an order's enclosures. With `may_share`, sockets and files open for writing are let be.
Result<std::vector<shim::Change>> plan_forks(pid_t pid, const std::vector<FileId>& streams,
                                             bool may_share);

}  // namespace procpool::worker
