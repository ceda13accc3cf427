// /proc/PID/stat and statm of a worker's later processes. Landlock can allow only those of its
// first, and joblib's children die without them. These copies have what system calls can tell.

#include <sys/resource.h>
#include <sys/wait.h>

#include <cstdarg>
#include <cstring>
#include <ctime>

#include "standins.hpp"

namespace procpool::standins {
namespace {

// No call tells the present size, so this is the peak.
long resident_pages() {
    rusage usage{};
    ::getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss * 1024 / ::getpagesize();
}

long ticks_used(pid_t pid) {
    constexpr long ticks_in_a_second = 100;
    const auto clock =
        static_cast<clockid_t>(~static_cast<unsigned>(pid) << 3U);  // The kernel's rule.
    timespec used{};
    ::syscall(SYS_clock_gettime, clock, &used);
    return used.tv_sec * ticks_in_a_second + used.tv_nsec / (1'000'000'000 / ticks_in_a_second);
}

// Of a process that is not our child, we know only that it descends from the first.
pid_t parent_of(pid_t pid) {
    if (pid == ::getpid()) return ::getppid();
    siginfo_t ignored{};
    const bool is_child = ::waitid(P_PID, pid, &ignored, WEXITED | WNOHANG | WNOWAIT) == 0;
    return is_child ? ::getpid() : ::getpgrp();
}

// It stands for that of each later process, since psutil expects no child to be older.
long start_of_first_process() {
    constexpr int fields_after_name = 20;
    const Descriptor file(::syscall(SYS_openat, AT_FDCWD,
                                    make_path("/proc/%d/stat", ::getpgrp()).data(),
                                    O_RDONLY | O_CLOEXEC));
    std::array<char, 1024> text{};
    if (::read(file.get(), text.data(), text.size() - 1) <= 0) return 0;
    const char* field = std::strrchr(text.data(), ')');
    for (int i = 0; i < fields_after_name && field != nullptr; ++i)
        field = std::strchr(field + 1, ' ');
    return field == nullptr ? 0 : std::strtol(field, nullptr, 10);
}

// The fields are in proc_pid_stat(5).
void write_stat(int file, pid_t pid) {
    std::array<char, 16> name{};
    if (pid == ::getpid()) ::prctl(PR_GET_NAME, name.data());
    ::dprintf(file, "%d (%s) %c %d %d %d 0 -1 0 0 0 0 0 %ld 0 0 0 20 0 1 0 %ld 0 %ld", pid,
              name.data(), has_ended(pid) ? 'Z' : 'R', parent_of(pid), ::getpgrp(), ::getpgrp(),
              ticks_used(pid), start_of_first_process(), pid == ::getpid() ? resident_pages() : 0);
    ::dprintf(file, " 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0\n");
}

int open_copy(const char* name, int flags) {
    char* rest = nullptr;
    const bool self = std::strncmp(name, "self/", 5) == 0;
    const pid_t pid = self ? ::getpid() : static_cast<pid_t>(std::strtol(name, &rest, 10));
    const char* part = self ? name + 4 : rest;
    const bool is_stat = std::strcmp(part, "/stat") == 0;
    const bool is_own_statm = std::strcmp(part, "/statm") == 0 && pid == ::getpid();
    if (pid <= 0 || (!is_stat && !is_own_statm)) return fail(EACCES);
    // As with hidepid. A program that looks for its children passes over these.
    if (::getpgid(pid) != ::getpgrp()) return fail(ENOENT);

    const unsigned close_on_exec = (flags & O_CLOEXEC) != 0 ? 1 : 0;
    const auto file = static_cast<int>(::syscall(SYS_memfd_create, "stat", close_on_exec));
    if (file < 0) return -1;
    if (is_stat) write_stat(file, pid);
    if (is_own_statm) ::dprintf(file, "0 %ld 0 0 0 0 0\n", resident_pages());
    ::lseek(file, 0, SEEK_SET);
    return file;
}

// Not through dlsym, which allocates: an allocator may open a file as it starts.
int open_or_copy(const char* path, int flags, va_list rest) {
    const bool creates = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
    const mode_t mode = creates ? va_arg(rest, mode_t) : 0;
    const auto fd = static_cast<int>(::syscall(SYS_openat, AT_FDCWD, path, flags, mode));
    const bool refused = fd < 0 && errno == EACCES && (flags & O_ACCMODE) == O_RDONLY;
    return refused && std::strncmp(path, "/proc/", 6) == 0 ? open_copy(path + 6, flags) : fd;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {
int open(const char* file, int oflag, ...) {
    va_list rest;
    va_start(rest, oflag);
    const int fd = open_or_copy(file, oflag, rest);
    va_end(rest);
    return fd;
}
[[gnu::alias("open")]] int open64(const char* file, int oflag, ...);
}
#pragma GCC visibility pop

}  // namespace procpool::standins
