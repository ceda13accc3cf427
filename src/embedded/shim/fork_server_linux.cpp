#include "fork_server.hpp"

#include <dirent.h>
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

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
    diverted,  // It is to be made by a go-between.
    worker,    // The go-between makes it.
    by_hook,   // A hook of the program's makes it, in a worker that has yet to report.
};

bool on_trial = true;  // Until the first order.
NextFork next_fork = NextFork::ordinary;
sigset_t blocked_signals;  // By the program.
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

// Before the first order there is no report to write to.
[[noreturn]] void give_up(const char* what) {
    ::dprintf(STDERR_FILENO, "cannot %s: %s\n", what, std::strerror(errno));
    ::_exit(1);
}

template <class... Values> void tell(Message kind, const char* format, Values... values) {
    std::array<char, longest_message> text{static_cast<char>(kind)};
    std::snprintf(&text[1], text.size() - 1, format, values...);
    if (::send(control_fd, text.data(), std::strlen(text.data()), MSG_NOSIGNAL) < 0)
        give_up("write to the descriptor that --preload needs");
}

void describe_descriptors() {
    DIR* const listing = ::opendir("/proc/self/fd");
    if (listing == nullptr) give_up("list /proc/self/fd");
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

void enter_own_directory() {
    if (order.directory[0] == '\0') return;
    struct stat here {};
    struct stat first {};
    ::syscall(SYS_newfstatat, AT_FDCWD, "", &here, AT_EMPTY_PATH);
    const bool known =
        ::syscall(SYS_newfstatat, AT_FDCWD, order.template_directory.data(), &first, 0) == 0;
    if (known && (here.st_dev != first.st_dev || here.st_ino != first.st_ino)) {
        order.directory[0] = '\0';
        return;
    }
    require(::chdir(order.directory.data()) == 0, "enter a fork's directory");
}

// Landlock holds only the calling thread and what that starts, so there must be no other yet.
void confine() {
    constexpr nlink_t links_with_one_thread = 3;
    struct stat threads {};
    ::syscall(SYS_newfstatat, AT_FDCWD, "/proc/self/task", &threads, 0);
    errno = EBUSY;
    require(threads.st_nlink == links_with_one_thread,
            "confine a fork in which a library has already started a thread");
    const int ruleset = enclosures[enclosure_count - 1];
    for (const auto& path : order.own_files) {
        require(kernel::allow_path(ruleset, path.data(), kernel::read_file),
                "let a fork read about itself");
    }
    require(kernel::enter_domain(ruleset), "confine a fork with Landlock");
    require(kernel::apply_filter(order.filter), "confine a fork with seccomp");
}

// Comes before the program's fork hooks, so that they find what they would after a plain fork. It
// must not call malloc, which may have a hook of its own.
void settle() {
    next_fork = NextFork::by_hook;
    require(::syscall(SYS_setsid, kernel::setsid_key) > 0, "lead a process group");
    for (std::size_t end = first_kill_pipe_end; end < first_stream; ++end) {
        require(embedded::arm_kill_pipe(enclosures[end]), "arm the kill pipe");
    }
    if (order.filter.length > 0) confine();
    ::close(control_fd);
    for (std::size_t i = 0; i < change_count; ++i) {
        const auto [fd, source] = order.changes[i];
        source == Change::reopen ? reopen(fd) : replace(fd, enclosures[source]);
    }
    close_all_but_report();
    enter_own_directory();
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

// In the go-between, which exits so that the supervisor adopts the worker.
void leave_worker_behind(Fork plain) {
    next_fork = NextFork::worker;
    const pid_t worker = plain();
    if (worker == 0) return;
    require(worker > 0, "fork the template");
    ::_exit(0);
}

void close_order() {
    close_all_but_report();
    close_report();
}

}  // namespace

void register_fork_hook() {
    // glibc exports only the first, and musl the second. Hooks run in the order of their making.
    using Hook = void (*)();
    void* at_fork = ::dlsym(RTLD_DEFAULT, "__register_atfork");
    if (at_fork == nullptr) at_fork = ::dlsym(RTLD_DEFAULT, "pthread_atfork");
    reinterpret_cast<int (*)(Hook, Hook, Hook, void*)>(at_fork)(nullptr, nullptr, first_in_child,
                                                                nullptr);
}

void block_signals() {
    sigset_t all;
    ::sigfillset(&all);
    ::sigprocmask(SIG_BLOCK, &all, &blocked_signals);
}

void restore_signals_in_forks(const sigset_t& mask) { blocked_signals = mask; }

void divert_fork() {
    if (!on_trial) next_fork = NextFork::diverted;
}

// The go-between borrows our memory and stack, so only the worker costs a copy of the page tables.
// It is the worker that returns from here, on its own copy of the stack.
[[gnu::noinline]] pid_t fork_or_divert(Fork plain) {
    if (next_fork != NextFork::diverted) return plain();
    const pid_t between = ::vfork();
    if (between == 0) leave_worker_behind(plain);
    if (between > 0) next_fork = NextFork::ordinary;  // After a failure, Ruby tries again.
    return between;
}

void await_order(pid_t child) {
    if (child > 0) ::waitpid(child, nullptr, 0);
    if (on_trial) {
        on_trial = false;
        describe_descriptors();
        tell(Message::frozen, " %d %ld", ::getpid(), runtimes::renewed_threads());
    } else {
        errno = -child;
        if (child < 0) complain("fork the template");
        close_order();
    }
    while (!receive_order()) {
        errno = EMFILE;
        complain("give a fork its descriptors");
        close_order();
    }
}

void enter_fork() {
    if (on_trial) ::_exit(0);
    // The fork did not come through the shim, as in a Python with file capabilities, which ignores
    // LD_PRELOAD. So this copy has to be the go-between.
    if (next_fork == NextFork::diverted) leave_worker_behind(::fork);
    const auto [temp_directory, home, directory] = own_variables();
    for (const auto& [name, value] : {temp_directory, home, directory}) {
        if (*value != '\0') ::setenv(name, value, 1);
    }
    ::sigprocmask(SIG_SETMASK, &blocked_signals, nullptr);  // Ruby's fork undoes that of `settle`.
}

void report_fork() {
    if (next_fork != NextFork::by_hook) return;  // This is a hook's fork, and not the worker.
    ::dprintf(enclosures[report], "%d", ::getpid());
    close_report();
}

Variables own_variables() {
    return {{"TMPDIR", order.temp_directory.data()},
            {"HOME", order.home.data()},
            {"PWD", order.directory.data()}};
}

}  // namespace procpool::worker::shim
