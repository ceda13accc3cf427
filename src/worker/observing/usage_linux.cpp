#include <linux/kcmp.h>
#include <linux/magic.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include <algorithm>
#include <ctime>
#include <set>
#include <sstream>

#include "base/pinned.hpp"
#include "base/time.hpp"
#include "worker/observing/proc_files.hpp"
#include "worker/observing/procfs.hpp"
#include "worker/observing/procfs_stat.hpp"
#include "worker/observing/usage.hpp"

namespace procpool::worker {
namespace {

// -1 if the process is gone.
std::int64_t processor_time(pid_t pid) {
    clockid_t clock{};
    timespec time{};
    if (::clock_getcpuclockid(pid, &clock) != 0 || ::clock_gettime(clock, &time) != 0) return -1;
    return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

// Once its first thread has exited, a process shows no memory under its own pid.
pid_t living_thread(pid_t pid, const Stat& stat) {
    if (stat[Stat::virtual_bytes] > 0 || stat[Stat::threads] < 2) return pid;
    const std::vector<pid_t> threads = thread_ids(pid);
    return threads.size() > 1 ? threads[1] : pid;
}

// Until it executes a program, the child of a vfork shows its parent's memory as its own.
bool borrows_memory(pid_t pid, const Stat& child) {
    constexpr std::uint64_t not_executed = 0x40;  // PF_FORKNOEXEC
    if ((child[Stat::flags] & not_executed) == 0) return false;
    const auto parent_pid = static_cast<pid_t>(child[Stat::parent]);
    const long order = ::syscall(SYS_kcmp, parent_pid, pid, KCMP_VM, 0, 0);
    if (order > 0) return false;  // As for any fork, so this comes before the costlier read.
    const Stat parent(parent_pid);
    if (!parent || parent[Stat::group] != child[Stat::group]) return false;
    if (order == 0) return true;
    // A container may forbid that call. Then a young child of its parent's size passes for one.
    timespec now{};
    ::clock_gettime(CLOCK_BOOTTIME, &now);
    const auto up = std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
    const Duration tick = Duration(1s) / ::sysconf(_SC_CLK_TCK);
    return up - tick * static_cast<long>(child[Stat::start_time]) <= 50ms &&
           parent[Stat::virtual_bytes] == child[Stat::virtual_bytes];
}

bool is_closed_to_us(pid_t thread) {
    char first = 0;
    return ::readlink(fmt::format("/proc/{}/exe", thread).c_str(), &first, 1) < 0 &&
           errno == EACCES;
}

// Root in a container may not look into a process of --user, but that user may. While this lives,
// the calling thread opens files as that user, if it needs to and can.
class AsOwner : Pinned {
public:
    explicit AsOwner(pid_t thread) {
        struct stat owner {};
        changed_ =
            is_closed_to_us(thread) && ::stat(fmt::format("/proc/{}", thread).c_str(), &owner) == 0;
        if (!changed_) return;
        dumpable_ = ::prctl(PR_GET_DUMPABLE);
        ::setfsgid(owner.st_gid);
        ::setfsuid(owner.st_uid);
    }
    ~AsOwner() {
        if (!changed_) return;
        ::setfsuid(::geteuid());
        ::setfsgid(::getegid());
        ::prctl(PR_SET_DUMPABLE, dumpable_);  // The kernel clears it at a change of user.
    }

private:
    bool changed_;
    int dumpable_ = 0;
};

// The files of a group that are only memory, and go when they are closed, as a memfd does.
class MemoryFiles {
public:
    explicit MemoryFiles(std::size_t most) : left_(most) {}

    // A thread can have a table of descriptors of its own.
    void add_process(pid_t living, bool has_threads) {
        add_table(living);
        for (const pid_t thread : has_threads ? thread_ids(living) : std::vector<pid_t>()) {
            if (::syscall(SYS_kcmp, living, thread, KCMP_FILES, 0, 0) > 0) add_table(thread);
        }
    }
    [[nodiscard]] std::uint64_t bytes() const { return bytes_; }
    [[nodiscard]] bool too_many() const { return too_many_; }

    // What of these files the process has mapped, as its proportional size counts that.
    [[nodiscard]] std::uint64_t mapped_by(pid_t thread) const {
        if (bytes_ == 0) return 0;
        std::uint64_t sum = 0;
        std::uint64_t share = 0;
        std::istringstream lines(read_proc_file(thread, "smaps"));
        bool ours = false;
        for (std::string line; std::getline(lines, line);) {
            if (line[0] < 'A' || line[0] > 'Z') {  // The head of a mapping.
                const auto words = split(line, ' ');
                ours =
                    words.size() > 4 && files_.contains(fmt::format("{} {}", words[3], words[4]));
            } else if (ours && line.starts_with("Pss:")) {
                share = number(line.substr(4));
            } else if (ours && line.starts_with("Anonymous:")) {  // Private copies of its pages.
                sum += share - std::min(share, number(line.substr(10)));
            }
        }
        return sum * 1024;
    }

private:
    void add_table(pid_t thread) {
        std::error_code error;
        std::filesystem::directory_iterator entry(fmt::format("/proc/{}/fd", thread), error);
        for (; !error && entry != end(entry) && left_ > 0; entry.increment(error), --left_) {
            add_file(entry->path().c_str());
        }
        too_many_ = too_many_ || (!error && entry != end(entry));
    }

    void add_file(const char* path) {
        struct statx file {};
        struct statfs system {};
        // Without the flag, a network file system could keep us waiting.
        if (::statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_BASIC_STATS, &file) != 0) return;
        if (!S_ISREG(file.stx_mode) || file.stx_nlink > 0 || ::statfs(path, &system) != 0) return;
        if (system.f_type != TMPFS_MAGIC && system.f_type != HUGETLBFS_MAGIC) return;
        auto name =
            fmt::format("{:02x}:{:02x} {}", file.stx_dev_major, file.stx_dev_minor, file.stx_ino);
        if (files_.insert(std::move(name)).second) bytes_ += file.stx_blocks * 512;
    }

    std::set<std::string> files_;  // Device and inode, as /proc/PID/smaps writes them.
    std::uint64_t bytes_ = 0;
    std::size_t left_;
    bool too_many_ = false;
};

std::uint64_t share_of(pid_t thread) {
    return proc_field(read_proc_file(thread, "smaps_rollup"), "Pss", 10) * 1024;
}

// What they share counts once.
std::uint64_t held_exactly(const std::vector<pid_t>& threads, const MemoryFiles& files) {
    std::uint64_t sum = files.bytes();
    for (const pid_t thread : threads) {
        const AsOwner owner(thread);
        const std::uint64_t share = share_of(thread);
        // A process can close its share to us, and then all of it counts.
        sum +=
            share > 0 ? share - std::min(share, files.mapped_by(thread)) : resident_bytes(thread);
    }
    return sum;
}

}  // namespace

std::map<pid_t, Members> find_members(const std::vector<pid_t>& groups,
                                      const std::vector<pid_t>& other_workers) {
    std::map<pid_t, Members> found;
    std::vector<pid_t> unvisited = groups;
    const auto add_children = [&](pid_t thread) {
        std::istringstream list(read_proc_file(thread, fmt::format("task/{}/children", thread)));
        for (pid_t child = 0; list >> child;) unvisited.push_back(child);
    };
    // Our first thread starts the workers, and gets their orphans.
    static const bool kernel_lists_children =
        ::access(fmt::format("/proc/self/task/{}/children", ::getpid()).c_str(), R_OK) == 0;
    if (kernel_lists_children) {
        add_children(::getpid());
    } else {
        for (const ProcessEntry& process : list_processes()) unvisited.push_back(process.pid);
    }
    for (std::set<pid_t> visited; !unvisited.empty();) {
        const pid_t pid = unvisited.back();
        unvisited.pop_back();
        if (std::ranges::binary_search(other_workers, pid) || !visited.insert(pid).second) continue;
        // The time comes first, so that `has_run` tells of whatever is missed from here on.
        const pid_t group = ::getpgid(pid);
        if (std::ranges::binary_search(groups, group)) found[group][pid] = processor_time(pid);
        // Even of one that has left its group, since its children may not have.
        if (kernel_lists_children) std::ranges::for_each(thread_ids(pid), add_children);
    }
    return found;
}

bool has_run(const Members& members) {
    return std::ranges::any_of(members, [](const auto& member) {
        return member.second < 0 || processor_time(member.first) != member.second;
    });
}

bool are_asleep(const Members& members) {
    for (const auto& [pid, time] : members) {
        for (const pid_t thread : thread_ids(pid)) {
            const Stat stat(fmt::format("/proc/{}/task/{}/stat", pid, thread));
            if (!stat || stat.at_work()) return false;
        }
    }
    return !members.empty() && !has_run(members);
}

Usage measure_usage(pid_t group, Members members, std::uint64_t memory_limit,
                    std::size_t most_files) {
    Usage usage{.members = std::move(members)};
    MemoryFiles files(most_files);
    std::vector<pid_t> counted;
    std::uint64_t largest = 0;
    for (const auto& [pid, time] : usage.members) {
        const Stat stat(pid);
        if (!stat) {
            // Not if it has just gone, or we are the ones who are short of descriptors.
            const bool shown = ::access(fmt::format("/proc/{}/stat", pid).c_str(), R_OK) == 0;
            usage.hidden = usage.hidden || (!shown && ::getpgid(pid) == group);
            continue;
        }
        const pid_t thread = living_thread(pid, stat);
        const std::uint64_t size = thread == pid ? stat.resident_bytes() : resident_bytes(thread);
        usage.threads += stat[Stat::threads];
        usage.resident += size;
        if (pid == group) usage.leader_resident = size;
        if (memory_limit == 0 || size == 0) continue;
        if (!borrows_memory(pid, stat)) {
            counted.push_back(thread);
            usage.held += size;
            largest = std::max(largest, size);
        }
        const AsOwner owner(thread);
        if (is_closed_to_us(thread) && resident_bytes(thread) > 0) usage.files_hidden = true;
        files.add_process(thread, stat[Stat::threads] > 1);
    }
    usage.too_many_files = files.too_many();
    usage.held += files.bytes();
    if (usage.held > memory_limit) {
        usage.held = largest > memory_limit ? largest : held_exactly(counted, files);
    }
    return usage;
}

std::uint64_t proportional_bytes(const Members& members) {
    std::uint64_t sum = 0;
    for (const auto& [pid, time] : members) sum += share_of(pid);
    return sum;
}

}  // namespace procpool::worker
