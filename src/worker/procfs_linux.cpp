#include <fmt/core.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <sstream>

#include "base/fd.hpp"
#include "base/text.hpp"
#include "worker/procfs.hpp"

namespace procpool::worker {
namespace {

namespace fs = std::filesystem;

std::uint64_t number(std::string_view text) { return std::strtoull(text.data(), nullptr, 10); }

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

}  // namespace

std::vector<ProcessEntry> list_processes() {
    static const auto page_size = static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE));
    std::vector<ProcessEntry> processes;
    for_each_entry("/proc", [&](const fs::path& path) {
        const auto pid = static_cast<pid_t>(number(path.filename().native()));
        if (pid == 0) return;
        const auto stat = read_file(path / "stat", 4096);
        if (!stat) return;
        // The name, in parentheses, may hold anything. The fields after it are plain.
        const auto fields = split(std::string_view(*stat).substr(stat->rfind(')') + 1), ' ');
        if (fields.size() <= 22) return;
        processes.push_back({.pid = pid,
                             .parent = static_cast<pid_t>(number(fields[2])),
                             .group = static_cast<pid_t>(number(fields[3])),
                             .resident_bytes = number(fields[22]) * page_size});
    });
    return processes;
}

bool may_be_reading_stdin(pid_t pid) {
    const auto call = read_file(fmt::format("/proc/{}/syscall", pid), 4096);
    return !call || call->starts_with(fmt::format("{} 0x0 ", SYS_read));
}

PortOwner find_port_owner(const std::string& port, pid_t leader, uid_t user) {
    auto listeners = listeners_on(port);
    if (listeners.empty()) return PortOwner::nobody;
    bool saw_all = true;
    for (const pid_t pid : family_of(leader)) {
        const bool listed = for_each_entry(fmt::format("/proc/{}/fd", pid), [&](const auto& path) {
            std::error_code error;
            listeners.erase(fs::read_symlink(path, error));
            if (error == std::errc::permission_denied) saw_all = false;
        });
        if (!listed && errno == EACCES) saw_all = false;
    }
    // Root in a container may not look into another user's process. The socket's user must do then.
    if (!saw_all) std::erase_if(listeners, [&](const auto& each) { return each.second == user; });
    return listeners.empty() ? PortOwner::worker : PortOwner::stranger;
}

}  // namespace procpool::worker
