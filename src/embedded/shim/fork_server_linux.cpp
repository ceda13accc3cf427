// The heart of the preload shim: a signal handler that the template never leaves.
//
// The signal interrupts the program's wait for work. Each fork puts its own streams in place and
// returns from the handler, and the kernel then restarts the wait, on the new stream. Wrapping
// `read` would not do, since stdio calls it inside the C library.
//
// The program is known to be in that one system call, so the handler may call malloc. But the
// program is often inside stdio, and has the lock of the stream that it reads; see
// stream_locks.hpp.

#include "fork_server.hpp"

#include <dirent.h>
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <ucontext.h>

#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "../kill_pipe_linux.hpp"
#include "runtimes.hpp"
#include "stream_locks.hpp"
#include "worker/preload/shim_protocol.hpp"

namespace procpool::worker::shim {
namespace {

namespace kernel = sandbox::kernel;

// What a fork of this process is.
enum class NextFork {
    ordinary,
    worker,
    by_hook,  // A hook of the program's makes it, in a worker that has yet to report.
};

bool frozen = false;
NextFork next_fork = NextFork::ordinary;
sigset_t blocked_signals;  // By the program, where it waits.
Order order;
std::size_t change_count = 0;
std::array<int, most_enclosures> enclosures;
std::size_t enclosure_count = 0;

void complain(const char* what) {
    ::dprintf(enclosures[report], "cannot %s: %s", what, std::strerror(errno));
}

void require(bool done, const char* what) {
    if (done) return;
    complain(what);
    ::_exit(127);
}

template <class... Values>
void tell(Message kind, [[maybe_unused]] const char* format = "", Values... values) {
    std::array<char, longest_message> text{static_cast<char>(kind)};
    if constexpr (sizeof...(values) > 0)
        std::snprintf(&text[1], text.size() - 1, format, values...);
    ::send(control_fd, text.data(), std::strlen(text.data()), MSG_NOSIGNAL);
}

void describe_descriptors() {
    DIR* const listing = ::opendir("/proc/self/fd");
    if (listing == nullptr) {
        ::dprintf(STDERR_FILENO, "cannot list /proc/self/fd: %s\n", std::strerror(errno));
        ::_exit(1);
    }
    while (const dirent* entry = ::readdir(listing)) {
        std::array<char, longest_message / 2> name{};
        if (::readlinkat(::dirfd(listing), entry->d_name, name.data(), name.size() - 1) < 0)
            continue;
        const auto fd = static_cast<int>(std::strtol(entry->d_name, nullptr, 10));
        if (fd == ::dirfd(listing) || runtimes::renews(fd)) continue;
        struct stat file {};
        ::syscall(SYS_fstat, fd, &file);  // Before 2.33, glibc exports no fstat.
        tell(Message::descriptor, " %d %d %ju %ju %ju %ju %s", fd, ::fcntl(fd, F_GETFL),
             std::uintmax_t{file.st_mode}, std::uintmax_t{file.st_dev}, std::uintmax_t{file.st_ino},
             std::uintmax_t{file.st_rdev}, name.data());
    }
    ::closedir(listing);
}

// False if its descriptors did not all fit under the limit on open files.
bool receive_order() {
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof enclosures)> control{};
    iovec body{&order, sizeof order};
    msghdr message{};
    message.msg_iov = &body;
    message.msg_iovlen = 1;
    message.msg_control = control.data();
    message.msg_controllen = control.size();
    const ssize_t size = ::recvmsg(control_fd, &message, MSG_CMSG_CLOEXEC);
    const cmsghdr* header = CMSG_FIRSTHDR(&message);
    if (size <= 0 || header == nullptr) ::_exit(0);
    change_count = (static_cast<std::size_t>(size) - offsetof(Order, changes)) / sizeof(Change);
    enclosure_count = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);
    std::memcpy(enclosures.data(), CMSG_DATA(header), enclosure_count * sizeof(int));
    return (message.msg_flags & MSG_CTRUNC) == 0;
}

void close_all_but_report() {
    for (std::size_t i = report + 1; i < enclosure_count; ++i) ::close(enclosures[i]);
}

void replace(int fd, int with) {
    const int flags = (::fcntl(fd, F_GETFD) & FD_CLOEXEC) != 0 ? O_CLOEXEC : 0;
    require(::fcntl(with, F_SETFL, ::fcntl(fd, F_GETFL)) == 0 && ::dup3(with, fd, flags) == fd,
            "give a fork its descriptors");
}

// Or else all forks would have one offset, and the same locks.
void reopen(int fd) {
    std::array<char, 32> path{};
    std::snprintf(path.data(), path.size(), "/proc/self/fd/%d", fd);
    const int again = ::open(path.data(), (::fcntl(fd, F_GETFL) & O_ACCMODE) | O_CLOEXEC);
    require(again >= 0, "open one of the template's files again in a fork");
    ::lseek(again, ::lseek(fd, 0, SEEK_CUR), SEEK_SET);
    replace(fd, again);
    ::close(again);
}

void copy_shared_memory() {
    if (order.mapping_count == 0) return;
    const long copy = ::syscall(SYS_memfd_create, "procpool-copy", 0U);
    for (std::size_t i = 0; i < order.mapping_count; ++i) {
        const auto [address, length, offset, protection] = order.mappings[i];
        require(copy >= 0 && ::syscall(SYS_mprotect, address, length, PROT_READ) == 0 &&
                    ::syscall(SYS_pwrite64, copy, address, length, offset) ==
                        static_cast<long>(length) &&
                    ::syscall(SYS_mmap, address, length, protection, MAP_SHARED | MAP_FIXED, copy,
                              offset) != -1,
                "copy the template's shared memory");
    }
    ::close(static_cast<int>(copy));
}

bool is_confined() { return order.filter.length > 0; }

// In the go-between.
void enter_domain() {
    require(!is_confined() || kernel::enter_domain(enclosures[enclosure_count - 1]),
            "confine a fork with Landlock");
}

// Comes before the program's fork hooks, so that they find what they would after a plain fork. It
// must not call malloc, which may have a hook of its own.
void settle() {
    next_fork = NextFork::by_hook;
    require(::syscall(SYS_setsid, kernel::setsid_key) > 0 &&
                embedded::arm_kill_pipe(enclosures[kill_pipe_reader], enclosures[kill_pipe_writer]),
            "arm the kill pipe");
    require(!is_confined() || kernel::apply_filter(order.filter), "confine a fork with seccomp");
    ::close(control_fd);
    ::signal(freeze_signal, SIG_DFL);
    for (std::size_t i = 0; i < change_count; ++i) {
        const auto [fd, source] = order.changes[i];
        source == Change::reopen ? reopen(fd) : replace(fd, enclosures[source]);
    }
    close_all_but_report();
    copy_shared_memory();
    restore_stream_locks();
    ::sigprocmask(SIG_SETMASK, &blocked_signals, nullptr);
}

void close_report() {
    next_fork = NextFork::ordinary;
    ::close(enclosures[report]);
}

void first_in_child() {
    if (next_fork == NextFork::by_hook) close_report();  // Or else the report would never end.
    if (next_fork == NextFork::worker) settle();
}

void become_worker() {
    const runtimes::Variables own{
        {{"TMPDIR", order.temp_directory.data()}, {"HOME", order.home.data()}}};
    for (const auto& [name, value] : own) {
        if (*value != '\0') ::setenv(name, value, 1);
    }
    runtimes::after_fork_in_worker(own);
    if (next_fork != NextFork::by_hook) return;
    ::dprintf(enclosures[report], "%d", ::getpid());
    close_report();
}

// Returns 0 in the worker. That is the child of a go-between that exits at once, so that the
// supervisor adopts it. The go-between borrows our memory, which saves copying the page tables.
[[gnu::noinline]] pid_t fork_twice() {
    next_fork = NextFork::worker;
    const pid_t between = ::vfork();
    if (between == 0) {
        enter_domain();
        const pid_t worker = ::fork();
        if (worker == 0) return 0;
        require(worker > 0, "fork the template");
        ::_exit(0);
    }
    next_fork = NextFork::ordinary;
    return between;
}

// Some libraries end their threads at a fork, so the supervisor counts them after this one.
void fork_on_trial() {
    runtimes::before_fork();
    const pid_t child = ::fork();
    if (child == 0) ::_exit(0);
    if (child > 0) ::waitpid(child, nullptr, 0);
    runtimes::after_fork_in_template();
}

// Returns only in a worker.
void serve_orders() {
    for (;;) {
        if (receive_order()) {
            runtimes::before_fork();
            const pid_t between = runtimes::does_own_forks()
                                      ? runtimes::fork_twice(enter_domain, settle)
                                      : fork_twice();
            if (between == 0) return become_worker();
            // A hook has raised an exception in the worker, which must not go on as a template.
            if (next_fork == NextFork::by_hook) ::_exit(1);
            if (between < 0) complain("fork the template");
            if (between > 0) ::waitpid(between, nullptr, 0);
            runtimes::after_fork_in_template();
        } else {
            errno = EMFILE;
            complain("give a fork its descriptors");
        }
        close_all_but_report();
        ::close(enclosures[report]);
    }
}

// A handler of the program's own may have run since the supervisor looked.
bool still_waits([[maybe_unused]] const mcontext_t& machine,
                 [[maybe_unused]] std::uintptr_t stack) {
#if defined(__x86_64__)
    return static_cast<std::uintptr_t>(machine.gregs[REG_RSP]) == stack;
#elif defined(__aarch64__)
    return machine.sp == stack;
#else
    return true;
#endif
}

void on_freeze_signal(int /*number*/, siginfo_t* info, void* context) {
    const int interrupted_errno = errno;
    const auto& interrupted = *static_cast<ucontext_t*>(context);
    if (still_waits(interrupted.uc_mcontext,
                    reinterpret_cast<std::uintptr_t>(info->si_value.sival_ptr))) {
        frozen = true;
        blocked_signals = interrupted.uc_sigmask;
        ::close(image_fd);
        note_stream_locks();
        runtimes::freeze();
        fork_on_trial();
        describe_descriptors();
        tell(Message::frozen, " %d %ld", ::getpid(), runtimes::renewed_threads());
        serve_orders();
    } else {
        tell(Message::missed);
    }
    errno = interrupted_errno;
}

}  // namespace

void await_freeze() {
    runtimes::watch();
    struct sigaction action {};
    action.sa_sigaction = on_freeze_signal;
    action.sa_flags = SA_SIGINFO | SA_RESTART;
    // No handler of the program's may run in the template: Ruby's for SIGCHLD would end the wait.
    ::sigfillset(&action.sa_mask);
    ::sigaction(freeze_signal, &action, nullptr);
    // glibc exports only the first, and musl the second. Hooks run in the order of their making.
    using Hook = void (*)();
    void* at_fork = ::dlsym(RTLD_DEFAULT, "__register_atfork");
    if (at_fork == nullptr) at_fork = ::dlsym(RTLD_DEFAULT, "pthread_atfork");
    reinterpret_cast<int (*)(Hook, Hook, Hook, void*)>(at_fork)(nullptr, nullptr, first_in_child,
                                                                nullptr);
}

bool is_frozen() { return frozen; }

}  // namespace procpool::worker::shim
