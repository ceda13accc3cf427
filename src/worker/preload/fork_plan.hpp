#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.hpp"
#include "worker/preload/shim_protocol.hpp"

namespace procpool::worker {

// A pipe, socket or terminal, under whatever descriptors a program has it.
struct FileId {
    dev_t device = 0;
    ino_t inode = 0;

    static FileId of(int fd);
    bool operator==(const FileId&) const = default;
};

// One of a template's descriptors, as the template describes it.
struct OpenFile {
    int fd = -1;
    int flags = 0;
    mode_t mode = 0;
    FileId id{};
    dev_t special_device = 0;
    std::string name{};

    // From the fields of a shim::Message::descriptor.
    static std::optional<OpenFile> parse(std::string_view fields);
};

// What the forks of a template may have in common.
enum class Sharing {
    anything,  // --preload-anyway
    harmless,  // What cannot mix up their work.
    nothing,   // They are confined, so not even what could carry a message.
};

// Whether it is the lock of PHP's opcache, which is meant to be shared.
bool is_opcache_lock(const OpenFile& file);

// Names what the forks would share, in words that continue "the template ...".
Problem refuse_sharing(std::vector<std::string> shared, Sharing sharing);

// What each fork must change, or why the template cannot be forked, in words that continue "the
// template ...". `streams` are in the order of an order's enclosures.
Result<std::vector<shim::Change>> plan_forks(const std::vector<OpenFile>& files,
                                             const std::vector<FileId>& streams, Sharing sharing);

}  // namespace procpool::worker
