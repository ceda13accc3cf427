#include "sandbox/policy.hpp"

#include <linux/fs.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <cerrno>

#include "base/text.hpp"

namespace procpool::sandbox {
namespace {

using Rules = std::vector<Rule>;
constexpr int allow = Rule::allow;
constexpr int pretend = Rule::pretend;

Rules operator+(Rules first, const Rules& second) {
    first.insert(first.end(), second.begin(), second.end());
    return first;
}

Test between(unsigned argument, std::uint32_t least, std::uint32_t most) {
    return {.argument = argument, .value = least, .up_to = most};
}

// Commands that are newer than Linux 6.1 fail as they would there: one of them takes a lease. So do
// those for write hints, which stay on a file for the next worker to read.
Rules fcntl_rules() {
    return {
        {EINVAL, "fcntl", {between(1, F_GETOWN_EX + 1, F_OFD_GETLK - 1)}},
        {EINVAL, "fcntl", {between(1, F_OFD_SETLKW + 1, F_SETLEASE - 1)}},
        {EINVAL, "fcntl", {between(1, F_NOTIFY + 1, F_DUPFD_CLOEXEC - 1)}},
        {EINVAL, "fcntl", {between(1, F_GET_SEALS + 1, ~0U)}},
        // A lease holds up everyone who opens the file.
        {EACCES, "fcntl", {{1, F_SETLEASE}}},
    };
}

// The limit on core dumps stays as the launcher set it, since even lowering it can allow a dump. A
// refusal would stop programs that turn dumps off.
Rules core_rules() {
    const Test low = between(2, 1, ~0U);
    Test high = low;
    high.high_half = true;
    return {
        {pretend, "setrlimit", {{0, RLIMIT_CORE}}},
        {pretend, "prlimit64", {{0, 0}, {1, RLIMIT_CORE}, low}},
        {pretend, "prlimit64", {{0, 0}, {1, RLIMIT_CORE}, high}},
    };
}

// What Landlock does not cover.
Rules file_rules(const Terms& terms) {
    constexpr std::uint32_t kind = 0xff00;  // Of an ioctl.
    const Rules always{
        // A refusal would break cp -p, tar and shutil.copy2.
        {pretend,
         "chmod fchmod fchmodat chown fchown lchown fchownat utime utimes futimesat utimensat "
         "setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr"},
        // With these an owner changes flags, or makes a subvolume, through a read-only descriptor.
        {ENOTTY, "ioctl", {{1, 'f' << 8U, kind}}},
        {ENOTTY, "ioctl", {{1, 'X' << 8U, kind}}},
        {ENOTTY, "ioctl", {{1, 'r' << 8U, kind}}},    // FAT
        {ENOTTY, "ioctl", {{1, 0x83U << 8U, kind}}},  // ZFS
        {ENOTTY, "ioctl", {{1, 0x94U << 8U, kind}}},  // btrfs
        {ENOTTY, "ioctl", {{1, 0x97U << 8U, kind}}},  // Ceph
        {ENOTTY, "ioctl", {{1, 0xbcU << 8U, kind}}},  // bcachefs
        {ENOTTY, "ioctl", {{1, 0xf5U << 8U, kind}}},  // f2fs
        {ENOTTY, "ioctl", {{1, FS_IOC_SETVERSION}}},
        // These need no open file, so they would read the attributes of any.
        {ENOTSUP, "getxattr lgetxattr listxattr llistxattr"},
        {EACCES, "inotify_add_watch fanotify_init"},
        // This mode neither reads nor writes, so Landlock lets it open anything.
        {EACCES, "open", {{1, O_ACCMODE, O_ACCMODE}}},
        {EACCES, "openat", {{2, O_ACCMODE, O_ACCMODE}}},
        // No filter can see what these are asked to do. Programs fall back on older calls.
        {ENOSYS, "openat2 clone3 io_uring_setup io_uring_enter io_uring_register"},
    };
    const Rules truncation{
        {EACCES, "truncate"},
        {EACCES, "open", {{1, O_RDONLY | O_TRUNC, O_ACCMODE | O_TRUNC}}},
        {EACCES, "openat", {{2, O_RDONLY | O_TRUNC, O_ACCMODE | O_TRUNC}}},
    };
    return terms.abi < truncate_abi ? always + truncation : always;
}

// No filter can see an address. So a worker either cannot connect, or has no Unix socket to connect
// with. A Unix datagram socket needs no connect to reach a path, so it never has one of those.
Rules socket_rules(const Terms& terms) {
    constexpr std::uint32_t type = 0xf;  // Without SOCK_CLOEXEC and the like.
    const Rules always{
        {EACCES, "socket socketpair"},
        {allow, "socketpair", {{0, AF_UNIX}, {1, SOCK_STREAM, type}}},
        {allow, "socketpair", {{0, AF_UNIX}, {1, SOCK_SEQPACKET, type}}},
    };
    // Other protocols are large parts of the kernel, and a firewall may not know them.
    constexpr Test either_ip{0, AF_INET, ~std::uint32_t{AF_INET ^ AF_INET6}};
    const Rules network{
        {allow, "socket", {either_ip, {1, SOCK_STREAM, type}, {2, 0}}},
        {allow, "socket", {either_ip, {1, SOCK_STREAM, type}, {2, IPPROTO_TCP}}},
        {allow, "socket", {either_ip, {1, SOCK_DGRAM, type}, {2, 0}}},
        {allow, "socket", {either_ip, {1, SOCK_DGRAM, type}, {2, IPPROTO_UDP}}},
    };
    const Rules no_network{
        // A TCP socket that it inherited or accepted could be connected anew, in these ways too.
        {EACCES, "connect"},
        {EACCES, "sendto sendmmsg", {{3, MSG_FASTOPEN, MSG_FASTOPEN}}},
        {EACCES, "sendmsg", {{2, MSG_FASTOPEN, MSG_FASTOPEN}}},
    };
    // Most get none to listen on either: an abstract name is open to the whole machine.
    const Rules listening{{allow, "socket", {{0, AF_UNIX}, {1, SOCK_STREAM, type}}}};
    if (terms.network) return always + network;
    return always + no_network + (terms.binds ? listening : Rules{{EACCES, "bind"}});
}

// What processes of one user share, and what they may do to each other. 0 means the caller.
Rules neighbour_rules() {
    constexpr std::uint32_t ioprio_process = 1;
    return {
        {EPERM,
         "prlimit64 setpriority ioprio_set sched_setaffinity sched_setscheduler sched_setparam "
         "sched_setattr"},
        {allow,
         "prlimit64 sched_setaffinity sched_setscheduler sched_setparam sched_setattr",
         {{0, 0}}},
        {allow, "setpriority", {{0, PRIO_PROCESS}, {1, 0}}},
        {allow, "ioprio_set", {{0, ioprio_process}, {1, 0}}},
        {EPERM,
         "shmget shmat shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl mq_open "
         "mq_unlink add_key request_key keyctl"},
        {EPERM, "ioctl", {{1, TIOCSTI}}},
        {EPERM, "ioctl", {{1, TIOCLINUX}}},
        // It would make the supervisor its tracer.
        {EPERM, "ptrace", {{0, PTRACE_TRACEME}}},
        // In a user namespace it would have capabilities again.
        {EPERM, "unshare setns"},
        {EPERM, "clone", {{0, CLONE_NEWUSER, CLONE_NEWUSER}}},
        // Large parts of the kernel, which no worker needs.
        {EPERM, "bpf perf_event_open userfaultfd syslog"},
    };
}

// Its group is how a worker is weighed and ended. A refusal would break start_new_session=True.
// A program such as timeout(1) then signals "its own" group, which is still the whole worker.
Rules group_rules() { return {{pretend, "setsid setpgid"}, {EPERM, "kill", {{0, 0}}}}; }

// Without Landlock's help, a filter knows only the worker's first process and its group.
Rules signal_rules(const Terms& terms) {
    if (terms.abi >= signal_abi) return {};
    return {
        {EPERM, "kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo pidfd_send_signal"},
        {allow, "kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo", {{0, kernel::own_pid}}},
        {allow, "kill", {{0, kernel::own_group}}},
        // A descriptor signals its owner.
        {EPERM, "fcntl", {{1, F_SETOWN}}},
        {allow, "fcntl", {{1, F_SETOWN}, {2, kernel::own_pid}}},
        {EPERM, "fcntl", {{1, F_SETOWN_EX}}},
        {EPERM, "ioctl", {{1, FIOSETOWN}}},
        {EPERM, "ioctl", {{1, SIOCSPGRP}}},
    };
}

}  // namespace

std::vector<Rule> rules_for(Stage stage, const Terms& terms) {
    const Rules shared =
        fcntl_rules() + core_rules() + file_rules(terms) + socket_rules(terms) + neighbour_rules();
    Rules own = group_rules() + signal_rules(terms);
    if (stage == Stage::cold_worker) return shared + own;
    if (stage == Stage::fork) return own;
    return shared + group_rules() + Rules{{allow, "setsid", {{0, kernel::setsid_key}}}};
}

std::vector<Grant> system_grants(const Terms& terms) {
    std::vector<Grant> grants;
    const auto add = [&](Access access, std::string_view paths, const std::string& prefix = "") {
        for (const auto path : split(paths, ' '))
            grants.push_back({prefix + std::string(path), access});
    };
    // Not all of /usr: containers keep their application and its secrets in /usr/src.
    for (const char* prefix : {"/usr/", "/usr/local/"}) {
        add(Access::read, "bin sbin lib lib32 lib64 libexec include share", prefix);
    }
    add(Access::read, "/bin /sbin /lib /lib32 /lib64 /usr/local/bundle /var/cache/fontconfig");
    add(Access::read, "aspell gems ghostscript libreoffice texmf", "/var/lib/");
    add(Access::public_part, "/etc /usr/local/etc");
    // The rest of /proc shows others' command lines. Programs list it to find their descriptors.
    add(Access::list, "/proc");
    add(Access::read, "/proc/cpuinfo /proc/meminfo /proc/stat /sys/devices/system/cpu");
    // A container's share of the processors, by which libraries size their pools.
    add(Access::read, "cpu.max cpu/cpu.cfs_quota_us cpu/cpu.cfs_period_us", "/sys/fs/cgroup/");
    add(Access::read, "/dev/random /dev/urandom");
    add(Access::device, "/dev/null /dev/zero /dev/full");
    // Often a link into /run.
    if (terms.network) add(Access::public_part, "/etc/resolv.conf");
    return grants;
}

kernel::Handled handled(const Terms& terms) {
    const kernel::Rights last = terms.abi < truncate_abi ? kernel::refer : kernel::truncate;
    return {.files = 2 * last - 1, .scopes = terms.abi < signal_abi ? 0 : kernel::scope_signal};
}

kernel::Rights rights_of(Access access, const Terms& terms) {
    using namespace kernel;
    const Rights write = handled(terms).files & ~(make_char | make_block);
    switch (access) {
        case Access::list: return read_dir;
        case Access::read:
        case Access::public_part: return read_dir | read_file | execute;
        case Access::device: return read_file | write_file;
        // A link in place of a server's socket would lead the supervisor's clients to another.
        case Access::write: return terms.server ? write & ~refer : write;
        case Access::own: return terms.server ? write & ~make_sym : write;
    }
    return 0;
}

}  // namespace procpool::sandbox
