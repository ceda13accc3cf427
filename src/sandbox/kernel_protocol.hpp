#pragma once

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>

// The kernel's side of the sandbox, for the supervisor, the launcher and the shim alike. It decides
// nothing. On a failure, errno says why. See landlock(7) and seccomp(2).
namespace procpool::sandbox::kernel {

// Spelled out, since the headers of Linux 6.1 lack some.
using Rights = std::uint64_t;
constexpr Rights execute = 1U << 0U, write_file = 1U << 1U, read_file = 1U << 2U,
                 read_dir = 1U << 3U, remove_dir = 1U << 4U, remove_file = 1U << 5U,
                 make_char = 1U << 6U, make_dir = 1U << 7U, make_reg = 1U << 8U,
                 make_sock = 1U << 9U, make_fifo = 1U << 10U, make_block = 1U << 11U,
                 make_sym = 1U << 12U, refer = 1U << 13U, truncate = 1U << 14U;
constexpr std::uint64_t scope_signal = 1U << 1U;

// What a Landlock domain refuses, unless a rule allows it.
struct Handled {
    Rights files = 0;
    std::uint64_t network = 0;
    std::uint64_t scopes = 0;
};

inline int landlock_abi() {
    return static_cast<int>(::syscall(SYS_landlock_create_ruleset, nullptr, 0UL, 1U));
}

inline int make_ruleset(const Handled& handled) {
    return static_cast<int>(::syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0U));
}

// Those of the rights that can be given on what the descriptor names.
inline Rights fitting(Rights rights, int place) {
    struct stat file {};
    // Before 2.33, glibc exports no fstat.
    const bool is_folder = ::syscall(SYS_fstat, place, &file) == 0 && S_ISDIR(file.st_mode);
    return is_folder ? rights : rights & (execute | write_file | read_file | truncate);
}

inline bool allow(int ruleset, int place, Rights rights) {
    const struct [[gnu::packed]] {
        Rights rights;
        std::int32_t place;
    } beneath{rights, place};
    return rights == 0 || ::syscall(SYS_landlock_add_rule, ruleset, 1, &beneath, 0U) == 0;
}

// As `allow`, by name. If the path is gone, or closed to this user, the program will say so when it
// needs it.
//
// A rule is tied to an inode, and a file in /proc gets a new one whenever the kernel has dropped it
// from its cache. So such a file stays open, above the descriptors that shell scripts name.
inline bool allow_path(int ruleset, const char* path, Rights rights) {
    constexpr int least_kept_fd = 42;
    const int place = ::open(path, O_PATH | O_CLOEXEC);
    if (place < 0) return errno == ENOENT || errno == EACCES;
    if (!allow(ruleset, place, fitting(rights, place))) return false;
    if (std::strncmp(path, "/proc/", 6) == 0) ::fcntl(place, F_DUPFD, least_kept_fd);
    ::close(place);
    return true;
}

// It holds only the calling thread, and what that starts from now on.
inline bool enter_domain(int ruleset) {
    return ::syscall(SYS_landlock_restrict_self, ruleset, 0U) == 0;
}

// A filter is made before its worker, so these stand for the worker's pid and its negative.
constexpr std::uint32_t own_pid = 0x7e57'0001, own_group = 0x7e57'0002;

// The setsid of a template does nothing unless it has this argument, which only its forks give.
constexpr std::uint32_t setsid_key = 0x7e57'0003;

struct Filter {
    std::uint64_t length = 0;
    std::array<sock_filter, 384> instructions{};
};

// It holds every thread.
inline bool apply_filter(Filter filter) {
    for (sock_filter& instruction : filter.instructions) {
        if (instruction.k == own_pid) instruction.k = static_cast<std::uint32_t>(::getpid());
        if (instruction.k == own_group) instruction.k = static_cast<std::uint32_t>(-::getpid());
    }
    const sock_fprog program{static_cast<unsigned short>(filter.length),
                             filter.instructions.data()};
    return ::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program) ==
           0;
}

}  // namespace procpool::sandbox::kernel
