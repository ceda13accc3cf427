#include <dirent.h>
#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <sstream>

#include "base/fd.hpp"
#include "base/text.hpp"
#include "base/time.hpp"
#include "worker/proc_files.hpp"
#include "worker/procfs.hpp"

namespace procpool::worker {
namespace {

namespace fs = std::filesystem;

std::uint64_t number(std::string_view text) { return std::strtoull(text.data(), nullptr, 10); }

// /proc/PID/stat, with fields numbered as in proc(5).
class Stat {
public:
    enum Field {
        parent = 4,
        group = 5,
        flags = 9,
        threads = 20,
        start_time = 22,
        virtual_bytes = 23,
        resident_pages = 24,
        pending = 31
    };

    explicit Stat(pid_t pid) {
        const Fd file(::open(fmt::format("/proc/{}/stat", pid).c_str(), O_RDONLY | O_CLOEXEC));
        if (!file || ::read(file.get(), text_.data(), text_.size() - 1) <= 0) return;
        // The second field is the name, in parentheses, and may hold anything.
        const std::string_view text = text_.data();
        fields_ = split(text.substr(text.rfind(')') + 1), ' ');
    }
    explicit operator bool() const { return fields_.size() > pending; }
    std::uint64_t operator[](Field field) const { return number(fields_[field - 2]); }

    // These are of the first thread only.
    [[nodiscard]] bool exiting() const { return ((*this)[flags] & 0x4U) != 0; }  // PF_EXITING
    [[nodiscard]] bool zombie() const { return fields_[1] == "Z"; }

private:
    std::array<char, 1024> text_{};
    std::vector<std::string_view> fields_;
};

// False if the directory could not be read.
template <class Visit> bool for_each_entry(const fs::path& directory, Visit visit) {
    std::error_code error;
    for (fs::directory_iterator entry(directory, error), end; !error && entry != end;
         entry.increment(error)) {
        visit(entry->path());
    }
    return !error;
}

// The sockets that listen on the port, named as in /proc/PID/fd, and the user who made each.
std::map<std::string, uid_t> listeners_on(const std::string& port) {
    const std::string suffix = fmt::format(":{:04X}", number(port));
    std::map<std::string, uid_t> listeners;
    for (const char* table : {"/proc/net/tcp", "/proc/net/tcp6"}) {
        std::ifstream file(table);
        std::string line;
        for (std::getline(file, line); std::getline(file, line);) {
            std::array<std::string, 10> columns;
            std::istringstream stream(line);
            for (std::string& column : columns) stream >> column;
            if (columns[3] != "0A") break;  // Listeners come first, and the rest may be very many.
            if (!columns[1].ends_with(suffix)) continue;
            listeners["socket:[" + columns[9] + "]"] = static_cast<uid_t>(number(columns[7]));
        }
    }
    return listeners;
}

std::set<pid_t> family_of(pid_t leader) {
    const auto processes = list_processes();
    std::set<pid_t> family;
    for (bool grew = true; std::exchange(grew, false);) {
        for (const ProcessEntry& process : processes) {
            if (process.group != leader && !family.contains(process.parent)) continue;
            grew = family.insert(process.pid).second || grew;
        }
    }
    return family;
}

std::uint64_t page_size() { return static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE)); }

// Once its first thread has exited, a process shows no memory under its own pid.
pid_t living_thread(pid_t pid) {
    const Stat stat(pid);
    if (!stat || stat[Stat::virtual_bytes] > 0 || stat[Stat::threads] < 2) return pid;
    pid_t thread = pid;
    for_each_entry(fmt::format("/proc/{}/task", pid), [&](const fs::path& path) {
        const auto each = static_cast<pid_t>(number(path.filename().native()));
        if (thread == pid) thread = each;
    });
    return thread;
}

// Until it executes a program, the child of a vfork shows its parent's memory as its own.
bool may_borrow_memory(const Stat& child) {
    timespec now{};
    ::clock_gettime(CLOCK_BOOTTIME, &now);
    const auto up = std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
    const Duration tick = Duration(1s) / ::sysconf(_SC_CLK_TCK);
    if (up - tick * static_cast<long>(child[Stat::start_time]) > 50ms) return false;
    constexpr std::uint64_t not_executed = 0x40;  // PF_FORKNOEXEC
    const Stat parent(static_cast<pid_t>(child[Stat::parent]));
    return (child[Stat::flags] & not_executed) != 0 && parent &&
           parent[Stat::group] == child[Stat::group] &&
           parent[Stat::virtual_bytes] == child[Stat::virtual_bytes];
}

}  // namespace

std::map<pid_t, std::vector<pid_t>> list_groups() {
    std::map<pid_t, std::vector<pid_t>> groups;
    const std::unique_ptr<DIR, int (*)(DIR*)> listing(::opendir("/proc"), ::closedir);
    while (const dirent* entry = listing ? ::readdir(listing.get()) : nullptr) {
        const auto pid = static_cast<pid_t>(number(entry->d_name));
        if (pid > 0) groups[::getpgid(pid)].push_back(pid);
    }
    return groups;
}

std::uint64_t bytes_above(std::uint64_t limit, const std::vector<pid_t>& processes) {
    std::vector<pid_t> counted;
    std::uint64_t sum = 0;
    for (const pid_t pid : processes) {
        const pid_t thread = living_thread(pid);
        const Stat stat(thread);
        const std::uint64_t size = stat ? stat[Stat::resident_pages] * page_size() : 0;
        if (size > limit) return size;
        if (size == 0 || may_borrow_memory(stat)) continue;
        counted.push_back(thread);
        sum += size;
    }
    if (sum <= limit) return 0;
    sum = 0;
    for (const pid_t pid : counted) {
        // A process can close its share to us, and then all of it counts.
        const std::uint64_t share = proportional_bytes(pid);
        sum += share > 0 ? share : resident_bytes(pid);
    }
    return sum > limit ? sum : 0;
}

std::vector<ProcessEntry> list_processes() {
    std::vector<ProcessEntry> processes;
    for_each_entry("/proc", [&](const fs::path& path) {
        const auto pid = static_cast<pid_t>(number(path.filename().native()));
        if (pid == 0) return;
        const Stat stat(pid);
        if (!stat) return;
        processes.push_back({.pid = pid,
                             .parent = static_cast<pid_t>(stat[Stat::parent]),
                             .group = static_cast<pid_t>(stat[Stat::group]),
                             .resident_bytes = stat[Stat::resident_pages] * page_size()});
    });
    return processes;
}

std::uint64_t resident_bytes(pid_t pid) {
    const Stat stat(pid);
    return stat ? stat[Stat::resident_pages] * page_size() : 0;
}

std::uint64_t proportional_bytes(pid_t pid) {
    return proc_field(read_proc_file(pid, "smaps_rollup"), "Pss", 10) * 1024;
}

bool is_dying(pid_t child) {
    constexpr std::uint64_t signalled = 0x400;  // PF_SIGNALED
    static const auto self = static_cast<std::uint64_t>(::getpid());
    const Stat stat(child);
    if (!stat || stat[Stat::parent] != self) return false;
    // The kernel turns every fatal signal into a pending SIGKILL as it is sent.
    return (stat[Stat::pending] & 1U << (SIGKILL - 1)) != 0 ||
           (stat[Stat::flags] & signalled) != 0 || (stat.exiting() && stat[Stat::threads] == 1);
}

PortOwner find_port_owner(const std::string& port, pid_t leader, uid_t user) {
    auto listeners = listeners_on(port);
    if (listeners.empty()) return PortOwner::nobody;
    bool saw_all = true;
    bool closing = false;
    for (const pid_t pid : family_of(leader)) {
        const bool listed = for_each_entry(fmt::format("/proc/{}/fd", pid), [&](const auto& path) {
            std::error_code error;
            listeners.erase(fs::read_symlink(path, error));
            if (error == std::errc::permission_denied) saw_all = false;
        });
        if (!listed && errno == EACCES) saw_all = false;
        // A process on its way out shows no descriptors, though its last thread still has them.
        const Stat stat(pid);
        if (stat && stat.exiting() && (!stat.zombie() || stat[Stat::threads] > 1)) closing = true;
    }
    // Root in a container may not look into another user's process. The socket's user must do then.
    if (!saw_all) std::erase_if(listeners, [&](const auto& each) { return each.second == user; });
    if (listeners.empty()) return PortOwner::worker;
    // One that was closed while we looked may have been the worker's.
    const auto still_open = listeners_on(port);
    std::erase_if(listeners, [&](const auto& each) { return !still_open.contains(each.first); });
    return listeners.empty() || closing ? PortOwner::nobody : PortOwner::stranger;
}

}  // namespace procpool::worker
