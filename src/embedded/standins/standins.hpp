#pragma once

#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>

// A library in the LD_PRELOAD of every confined process. The sandbox refuses some calls because the
// kernel cannot tell a worker's own files and processes from others. These functions stand in for
// those calls, and use only what the sandbox allows.
//
// So they guard nothing: a program that goes round them meets the refusal.
namespace procpool::standins {

// The function of the C library that ours hides.
#define PROCPOOL_NEXT(name)                                            \
    [] {                                                               \
        static void* found = nullptr;                                  \
        void* function = __atomic_load_n(&found, __ATOMIC_RELAXED);    \
        if (function == nullptr) function = ::dlsym(RTLD_NEXT, #name); \
        __atomic_store_n(&found, function, __ATOMIC_RELAXED);          \
        return reinterpret_cast<decltype(&::name)>(function);          \
    }()

inline int fail(int error) {
    errno = error;
    return -1;
}

// Closing it keeps errno.
class Descriptor {
public:
    explicit Descriptor(long fd) : fd_(static_cast<int>(fd)) {}
    Descriptor(const Descriptor&) = delete;
    Descriptor& operator=(const Descriptor&) = delete;
    ~Descriptor() {
        const int error = errno;
        if (fd_ >= 0) ::close(fd_);
        errno = error;
    }

    [[nodiscard]] int get() const { return fd_; }
    explicit operator bool() const { return fd_ >= 0; }

private:
    int fd_;
};

using Path = std::array<char, PATH_MAX>;

// Empty if it is too long, so that no call finds it.
template <class... Values> Path make_path(const char* format, Values... values) {
    Path path;
    if (std::snprintf(path.data(), path.size(), format, values...) >= PATH_MAX) path[0] = '\0';
    return path;
}

inline const char* own_directory() {
    const char* directory = std::getenv("TMPDIR");
    return directory == nullptr ? "." : directory;
}

// All zeros if the descriptor is not open.
inline struct stat status_of(int fd) {
    struct stat file {};
    ::syscall(SYS_fstat, fd, &file);  // Before 2.33, glibc exports no fstat.
    return file;
}

// Makes `fd` lead to another open file, and keeps its flags.
inline bool replace(int fd, int with) {
    const int flags = (::fcntl(fd, F_GETFD) & FD_CLOEXEC) != 0 ? O_CLOEXEC : 0;
    return ::fcntl(with, F_SETFL, ::fcntl(fd, F_GETFL)) == 0 && ::dup3(with, fd, flags) == fd;
}

inline bool has_ended(pid_t pid) {
    const Descriptor process(::syscall(SYS_pidfd_open, pid, 0U));
    pollfd state{process.get(), POLLIN, 0};
    return process ? ::poll(&state, 1, 0) > 0 : errno == ESRCH;
}

// Under Yama, only a process's ancestors may trace it. This adds the rest of its own worker.
inline void trust_own_worker() {
    const int error = errno;
    ::prctl(PR_SET_PTRACER, static_cast<unsigned long>(::getpgrp()), 0UL, 0UL, 0UL);
    errno = error;
}

}  // namespace procpool::standins
