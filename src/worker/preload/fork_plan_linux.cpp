#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <sstream>

#include "base/text.hpp"
#include "worker/preload/fork_plan.hpp"

namespace procpool::worker {
namespace {

bool is_safe_to_share(const OpenFile& file, bool writable) {
    constexpr unsigned memory_devices = 1;  // Such as /dev/null and /dev/urandom.
    if (S_ISCHR(file.mode)) return !writable || major(file.special_device) == memory_devices;
    if (S_ISFIFO(file.mode)) return !writable;  // As a child that has finished leaves it.
    // An eventfd only wakes a process. The lock of PHP's opcache is meant to be shared.
    return file.name == "anon_inode:[eventfd]" || contains(file.name, "/.ZendSem.");
}

std::string describe(std::string_view name) {
    if (name.starts_with("socket:")) return "a socket";
    if (name.starts_with("pipe:")) return "a pipe";
    return printable(name);
}

Problem refuse_sharing(std::vector<std::string> shared) {
    constexpr std::size_t most_named = 8;
    if (const std::size_t count = shared.size(); count > most_named) {
        shared.resize(most_named);
        shared.push_back(fmt::format("{} more", count - most_named));
    }
    return {
        fmt::format("holds what all forks would share and could write to: {}; open such things "
                    "at the first request, or if sharing them is safe, give --preload-anyway",
                    fmt::join(shared, ", "))};
}

}  // namespace

FileId FileId::of(int fd) {
    struct stat file {};
    ::fstat(fd, &file);
    return {file.st_dev, file.st_ino};
}

std::optional<OpenFile> OpenFile::parse(std::string_view fields) {
    OpenFile file;
    std::istringstream words{std::string(fields)};
    words >> file.fd >> file.flags >> file.mode >> file.id.device >> file.id.inode >>
        file.special_device;
    if (words.get() != ' ') return std::nullopt;
    std::getline(words, file.name, '\0');
    return file;
}

Result<std::vector<shim::Change>> plan_forks(const std::vector<OpenFile>& files,
                                             const std::vector<FileId>& streams, bool may_share) {
    std::vector<shim::Change> changes;
    std::vector<std::string> shared;
    for (const OpenFile& file : files) {
        if (file.fd == shim::control_fd || (file.flags & O_PATH) != 0) continue;
        const auto stream = std::ranges::find(streams, file.id);
        const bool writable = (file.flags & O_ACCMODE) != O_RDONLY;
        if (stream != streams.end()) {
            changes.push_back(
                {file.fd, shim::first_stream + static_cast<int>(stream - streams.begin())});
        } else if (!writable && file.name.starts_with('/') &&
                   (S_ISREG(file.mode) || S_ISDIR(file.mode))) {
            changes.push_back({file.fd, shim::Change::reopen});
        } else if (!is_safe_to_share(file, writable)) {
            shared.push_back(fmt::format("{} (descriptor {})", describe(file.name), file.fd));
        }
    }
    if (!shared.empty() && !may_share) return refuse_sharing(std::move(shared));
    constexpr std::size_t most = std::tuple_size_v<decltype(shim::Order::changes)>;
    if (changes.size() > most) return Problem{fmt::format("has more than {} files open", most)};
    return changes;
}

}  // namespace procpool::worker
