#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <sstream>

#include "worker/observing/proc_files.hpp"
#include "worker/observing/procfs.hpp"
#include "worker/observing/procfs_stat.hpp"

namespace procpool::worker {
namespace {

namespace fs = std::filesystem;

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

}  // namespace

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
                             .resident_bytes = stat.resident_bytes()});
    });
    return processes;
}

std::uint64_t resident_bytes(pid_t pid) { return Stat(pid).resident_bytes(); }

bool is_dying(pid_t child) {
    Fd once;
    return is_dying(child, once);
}

bool is_dying(pid_t child, Fd& stat_file) {
    constexpr std::uint64_t signalled = 0x400;  // PF_SIGNALED
    static const auto self = static_cast<std::uint64_t>(::getpid());
    if (!stat_file) stat_file = open_proc_file(child, "stat");
    const Stat stat(stat_file);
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
