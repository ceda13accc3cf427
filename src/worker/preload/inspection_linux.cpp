#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <thread>

#include "base/fd.hpp"
#include "base/text.hpp"
#include "base/time.hpp"
#include "worker/preload/inspection.hpp"
#include "worker/proc_files.hpp"
#include "worker/procfs.hpp"

namespace procpool::worker {
namespace {

namespace fs = std::filesystem;

std::string name_of(pid_t pid) { return quote(chomp(read_proc_file(pid, "comm"))); }

struct stat file_at(pid_t pid, std::uint64_t fd) {
    struct stat file {};
    ::stat(fmt::format("/proc/{}/fd/{}", pid, fd).c_str(), &file);
    return file;
}

// ---- While it loads

// The kernel restarts these after a signal's handler, on whatever the descriptor is by then.
bool takes_from(pid_t pid, const SystemCall& call, FileId work) {
    if (!call.is({SYS_read, SYS_readv, SYS_splice, SYS_accept, SYS_accept4})) return false;
    const struct stat file = file_at(pid, call.arguments[0]);
    return FileId{file.st_dev, file.st_ino} == work;
}

bool is_in_epoll(const SystemCall& call) {
#ifdef SYS_epoll_wait
    if (call.is({SYS_epoll_wait})) return true;
#endif
    return call.is({SYS_epoll_pwait});
}

bool is_in_poll(const SystemCall& call) {
#ifdef SYS_poll
    if (call.is({SYS_poll, SYS_select})) return true;
#endif
    return call.is({SYS_ppoll, SYS_pselect6});
}

bool epoll_follows(pid_t pid, std::uint64_t poller, FileId work) {
    // The device is numbered as within the kernel.
    const auto device = major(work.device) << 20U | minor(work.device);
    return contains(read_proc_file(pid, fmt::format("fdinfo/{}", poller)),
                    fmt::format(" ino:{:x} sdev:{:x}\n", work.inode, device));
}

bool catches_freeze_signal(pid_t pid) {
    return (proc_field(read_proc_file(pid, "status"), "SigCgt", 16) >> (shim::freeze_signal - 1) &
            1U) != 0;
}

// ---- Once it is frozen

Outcome check_threads(pid_t pid) {
    std::uint64_t threads = 0;
    // One that has been joined is still counted for a moment.
    for (int looks = 0; looks < 20; ++looks) {
        threads = proc_field(read_proc_file(pid, "status"), "Threads", 10);
        if (threads <= 1) return {};
        std::this_thread::sleep_for(10ms);
    }
    const std::string maps = read_proc_file(pid, "maps");
    const bool openmp =
        contains(maps, "/libgomp") || contains(maps, "/libomp") || contains(maps, "/libiomp");
    return Problem{fmt::format(
        "has {} threads, and a fork would have only one and could wait for the others for ever; {}",
        threads,
        openmp ? "it uses OpenMP, so give --env OMP_NUM_THREADS=1"
               : "start them at the first request, or leave out --preload")};
}

Outcome check_alone(pid_t pid) {
    for (const ProcessEntry& other : list_processes()) {
        const bool dead = other.resident_bytes == 0;
        if (other.group != pid || other.pid == pid || dead) continue;
        return Problem{"is not alone in its process group: all forks would share " +
                       name_of(other.pid) +
                       "; start that at the first request, or leave out --preload"};
    }
    return {};
}

bool is_safe_to_share(const struct stat& file, std::string_view name, bool writable) {
    constexpr unsigned memory_devices = 1;  // Such as /dev/null and /dev/urandom.
    if (S_ISCHR(file.st_mode)) return !writable || major(file.st_rdev) == memory_devices;
    if (S_ISFIFO(file.st_mode)) return !writable;  // As a child that has finished leaves it.
    // An eventfd only wakes a process. The lock of PHP's opcache is meant to be shared.
    return name == "anon_inode:[eventfd]" || contains(name, "/.ZendSem.");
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

Result<std::set<int>> descriptors_of(pid_t pid) {
    std::set<int> all;
    std::error_code error;
    for (fs::directory_iterator entry(fmt::format("/proc/{}/fd", pid), error), end;
         !error && entry != end; entry.increment(error)) {
        all.insert(std::stoi(entry->path().filename()));
    }
    if (error) return system_problem("has descriptors that cannot be listed", error.value());
    all.erase(shim::control_fd);
    return all;
}

}  // namespace

FileId FileId::of(int fd) {
    struct stat file {};
    ::fstat(fd, &file);
    return {file.st_dev, file.st_ino};
}

Result<Sighting> look_at_template(pid_t pid, FileId work) {
    using Kind = Sighting::Kind;
    const SystemCall call(pid);
    if (takes_from(pid, call, work)) {
        // The runtime of Go catches every signal, so that alone proves nothing.
        const bool mapped = contains(read_proc_file(pid, "maps"), shim::image_name);
        return Sighting{Kind::waiting, call.stack, mapped && catches_freeze_signal(pid)};
    }
    if (is_in_epoll(call) && epoll_follows(pid, call.arguments[0], work)) {
        return Problem{
            "waits for work in an event loop, as Node does, and not in a read or an accept, so it "
            "cannot be forked; leave out --preload, and keep workers warm with --spares"};
    }
    for (const pid_t child : near_family(pid)) {
        if (child == pid || !takes_from(child, SystemCall(child), work)) continue;
        return Problem{fmt::format(
            "is not alone in its process group: it is {}, and its child {} waits for work; in "
            "--shell or a script, start the program with exec, and not in a pipeline",
            name_of(pid), name_of(child))};
    }
    const bool polling = is_in_poll(call) || is_in_epoll(call);
    const bool hidden = call.error == EACCES || call.error == EPERM;
    const Kind kind = hidden ? Kind::hidden : polling ? Kind::polling : Kind::busy;
    return Sighting{kind, 0, catches_freeze_signal(pid)};
}

Result<std::vector<shim::Change>> plan_forks(pid_t pid, const std::vector<FileId>& streams,
                                             bool may_share) {
    if (const auto alone = check_alone(pid); !alone) return alone.problem();
    if (const auto single = check_threads(pid); !single) return single.problem();
    const auto descriptors = descriptors_of(pid);
    if (!descriptors) return descriptors.problem();

    std::vector<shim::Change> changes;
    std::vector<std::string> shared;
    for (const int fd : *descriptors) {
        const struct stat file = file_at(pid, fd);
        const auto stream = std::ranges::find(streams, FileId{file.st_dev, file.st_ino});
        const auto flags =
            proc_field(read_proc_file(pid, fmt::format("fdinfo/{}", fd)), "flags", 8);
        const bool writable = (flags & O_ACCMODE) != O_RDONLY;
        std::error_code ignored;
        const std::string name = fs::read_symlink(fmt::format("/proc/{}/fd/{}", pid, fd), ignored);
        if ((flags & O_PATH) != 0) continue;
        if (stream != streams.end()) {
            changes.push_back(
                {fd, shim::first_stream + static_cast<int>(stream - streams.begin())});
        } else if (!writable && name.starts_with('/') &&
                   (S_ISREG(file.st_mode) || S_ISDIR(file.st_mode))) {
            changes.push_back({fd, shim::Change::reopen});
        } else if (!is_safe_to_share(file, name, writable)) {
            shared.push_back(fmt::format("{} (descriptor {})", describe(name), fd));
        }
    }
    if (!shared.empty() && !may_share) return refuse_sharing(std::move(shared));
    constexpr std::size_t most = std::tuple_size_v<decltype(shim::Order::changes)>;
    if (changes.size() > most) return Problem{fmt::format("has more than {} files open", most)};
    return changes;
}

}  // namespace procpool::worker
