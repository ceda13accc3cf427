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

// Such as /dev/null and /dev/urandom.
bool is_memory_device(const OpenFile& file) {
    return S_ISCHR(file.mode) && major(file.special_device) == 1;
}

bool is_harmless(const OpenFile& file, bool writable) {
    if (S_ISCHR(file.mode)) return !writable || is_memory_device(file);
    if (S_ISFIFO(file.mode)) return !writable;  // Often left over from a child's output.
    // An eventfd only wakes a process.
    return file.name == "anon_inode:[eventfd]" || is_opcache_lock(file);
}

// Locks and flags belong to an open file, even to that of /dev/null, and the template would keep
// them for the next fork. Landlock would let a fork open a memfd again, for writing.
bool is_opened_again(const OpenFile& file, bool writable, Sharing sharing) {
    if (sharing == Sharing::nothing && is_memory_device(file)) return true;
    if (sharing == Sharing::nothing && file.name.starts_with("/memfd:")) return false;
    return !writable && file.name.starts_with('/') && (S_ISREG(file.mode) || S_ISDIR(file.mode));
}

std::string describe(const OpenFile& file) {
    if (file.name.starts_with("socket:")) return "a socket";
    if (file.name.starts_with("pipe:")) return "a pipe";
    if (is_opcache_lock(file)) return "PHP's opcache, which -d opcache.enable=0 turns off";
    return printable(file.name);
}

}  // namespace

bool is_opcache_lock(const OpenFile& file) { return contains(file.name, "/.ZendSem."); }

Problem refuse_sharing(std::vector<std::string> shared, Sharing sharing) {
    constexpr std::size_t most_named = 8;
    if (const std::size_t count = shared.size(); count > most_named) {
        shared.resize(most_named);
        shared.push_back(fmt::format("{} more", count - most_named));
    }
    return {fmt::format(
        "holds what all forks would share and could write to: {}; open such things "
        "at the first request, or {}",
        fmt::join(shared, ", "),
        sharing == Sharing::nothing ? "leave out --preload"
                                    : "if sharing them is safe, give --preload-anyway")};
}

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
                                             const std::vector<FileId>& streams, Sharing sharing) {
    std::vector<shim::Change> changes;
    std::vector<std::string> shared;
    for (const OpenFile& file : files) {
        // O_PATH holds no state, but a pipe or a memfd could be opened again through it.
        const bool only_a_name = (file.flags & O_PATH) != 0 && file.name.starts_with('/') &&
                                 !file.name.starts_with("/memfd:");
        if (file.fd == shim::control_fd || only_a_name) continue;
        const auto stream = std::ranges::find(streams, file.id);
        const bool writable = (file.flags & O_ACCMODE) != O_RDONLY;
        if (stream != streams.end()) {
            changes.push_back(
                {file.fd, shim::first_stream + static_cast<int>(stream - streams.begin())});
        } else if (is_opened_again(file, writable, sharing)) {
            changes.push_back({file.fd, shim::Change::reopen});
        } else if (sharing == Sharing::nothing || !is_harmless(file, writable)) {
            shared.push_back(fmt::format("{} (descriptor {})", describe(file), file.fd));
        }
    }
    if (!shared.empty() && sharing != Sharing::anything) {
        return refuse_sharing(std::move(shared), sharing);
    }
    constexpr std::size_t most = std::tuple_size_v<decltype(shim::Order::changes)>;
    if (changes.size() > most) return Problem{fmt::format("has more than {} files open", most)};
    return changes;
}

}  // namespace procpool::worker
