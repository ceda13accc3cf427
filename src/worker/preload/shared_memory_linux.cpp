#include <fmt/format.h>
#include <sys/fsuid.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <sstream>

#include "base/text.hpp"
#include "base/units.hpp"
#include "worker/observing/proc_files.hpp"
#include "worker/preload/shared_memory.hpp"

namespace procpool::worker {
namespace {

// Each fork copies it all, at about 1 ms for a megabyte.
constexpr std::uint64_t most_copied = 64 * mebibyte;

struct Region {
    shim::Mapping mapping{};  // Its offset is that in the file.
    std::string device;
    ino_t inode = 0;
    std::string name;
};

// Without CAP_SYS_PTRACE, root can read another user's smaps only with that user's file system ids.
// The ids change for this thread alone, but the change stops the whole process from dumping core.
std::string read_smaps(pid_t pid) {
    std::string text = read_proc_file(pid, "smaps");
    if (!text.empty()) return text;
    const std::string status = read_proc_file(pid, "status");
    const int dumpable = ::prctl(PR_GET_DUMPABLE);
    const int group = ::setfsgid(static_cast<gid_t>(proc_field(status, "Gid", 10)));
    const int user = ::setfsuid(static_cast<uid_t>(proc_field(status, "Uid", 10)));
    text = read_proc_file(pid, "smaps");
    ::setfsuid(static_cast<uid_t>(user));
    ::setfsgid(static_cast<gid_t>(group));
    ::prctl(PR_SET_DUMPABLE, dumpable);
    return text;
}

Region parse_region(std::string_view line) {
    Region region;
    auto& [address, length, offset, protection] = region.mapping;
    std::istringstream words{std::string(line)};
    std::uint64_t end = 0;
    std::string may;
    (words >> std::hex >> address).ignore() >> end >> may >> offset >> region.device;
    std::getline(words >> std::dec >> region.inode >> std::ws, region.name);
    length = end - address;
    if (contains(may, "r")) protection |= PROT_READ;
    if (contains(may, "w")) protection |= PROT_WRITE;
    if (contains(may, "x")) protection |= PROT_EXEC;
    return region;
}

// The flag `sh` marks shared memory that is writable, or that mprotect could make so.
std::vector<Region> shared_regions(std::string_view smaps) {
    std::vector<Region> regions;
    std::string_view heading;
    for (const std::string_view line : split(smaps, '\n')) {
        if (line.find(' ') < line.find(':')) heading = line;
        if (line.starts_with("VmFlags:") && contains(line, " sh")) {
            regions.push_back(parse_region(heading));
        }
    }
    return regions;
}

// sem_open maps a file under a temporary name, so even a semaphore with a name shows as deleted.
bool is_named_semaphore(const Region& region) {
    if (!region.name.starts_with("/dev/shm/sem.")) return false;
    std::error_code error;
    for (std::filesystem::directory_iterator entry("/dev/shm", error), end; !error && entry != end;
         entry.increment(error)) {
        struct stat file {};
        if (::lstat(entry->path().c_str(), &file) == 0 && file.st_ino == region.inode) return true;
    }
    return false;
}

// Memory with a name or a System V key is not copied, since cold workers would share it too.
bool is_nameless(const Region& region) {
    const std::string& name = region.name;
    if (name.starts_with("[anon_shmem:")) return true;
    return name.ends_with(" (deleted)") && !name.starts_with("/SYSV") &&
           !name.starts_with("/[aio]") && !is_named_semaphore(region);
}

// Two mappings of one file stay two views of the same bytes.
std::vector<shim::Mapping> lay_out(const std::vector<Region>& regions) {
    std::map<std::pair<std::string, ino_t>, std::vector<shim::Mapping>> files;
    for (const Region& region : regions) {
        files[{region.device, region.inode}].push_back(region.mapping);
    }
    std::vector<shim::Mapping> copies;
    std::uint64_t end = 0;
    for (const auto& [file, mappings] : files) {
        const std::uint64_t start = end;
        for (shim::Mapping mapping : mappings) {
            mapping.offset += start;
            end = std::max(end, mapping.offset + mapping.length);
            copies.push_back(mapping);
        }
    }
    return copies;
}

}  // namespace

Result<std::vector<shim::Mapping>> plan_copies(pid_t pid, const std::vector<OpenFile>& files,
                                               Sharing sharing) {
    if (sharing == Sharing::anything || std::ranges::any_of(files, is_opcache_lock)) {
        return std::vector<shim::Mapping>();
    }
    const std::string smaps = read_smaps(pid);
    if (smaps.empty() && sharing == Sharing::nothing) {
        return Problem{
            "cannot be checked for shared memory, since its /proc/PID/smaps is closed; leave out "
            "--preload"};
    }
    std::vector<Region> copied;
    std::vector<std::string> shared;
    std::uint64_t bytes = 0;
    for (const Region& region : shared_regions(smaps)) {
        if (is_nameless(region)) {
            copied.push_back(region);
            bytes += region.mapping.length;
        } else if (sharing == Sharing::nothing) {
            shared.push_back(printable(region.name) + " (mapped)");
        }
    }
    if (bytes > most_copied || copied.size() > shim::most_mappings) {
        shared.push_back(
            fmt::format("more shared memory than a fork copies, which is {}M in {} "
                        "mappings",
                        most_copied / mebibyte, shim::most_mappings));
    }
    if (!shared.empty()) return refuse_sharing(std::move(shared), sharing);
    return lay_out(copied);
}

}  // namespace procpool::worker
