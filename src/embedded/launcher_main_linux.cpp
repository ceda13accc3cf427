// The launcher: what has to happen between fork and exec, where libuv has no hook. It runs at every
// start, so it is a static program that uses only the C library.

#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "kill_pipe_linux.hpp"
#include "sandbox/kernel_protocol.hpp"
#include "worker/launching/launcher_protocol.hpp"
#include "worker/preload/shim_protocol.hpp"

namespace {

using namespace procpool::worker::launcher;
namespace kernel = procpool::sandbox::kernel;
namespace shim = procpool::worker::shim;

std::array<gid_t, 65536> groups;
std::size_t group_count = 0;
int ruleset = -1;

void require(bool done, const char* what, const char* subject = "") {
    if (done) return;
    ::dprintf(report_fd, "cannot %s%s: %s", what, subject, std::strerror(errno));
    ::_exit(127);
}

void set_soft_file_limit(rlim_t soft) {
    rlimit limit{};
    ::getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = soft < limit.rlim_max ? soft : limit.rlim_max;
    require(::setrlimit(RLIMIT_NOFILE, &limit) == 0, "restore the limit on open files");
}

void announce_listener() {
    std::array<char, 16> pid{};
    std::snprintf(pid.data(), pid.size(), "%d", ::getpid());
    ::setenv("LISTEN_PID", pid.data(), 1);
    ::setenv("LISTEN_FDS", "1", 1);
    ::fcntl(listener_fd, F_SETFD, 0);
}

void offer_to_oom_killer() {
    const int file = ::open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    require(::write(file, "1000", 4) == 4, "write to /proc/self/oom_score_adj");
}

void enter_sandbox(const char* digits) {
    kernel::Filter filter;
    for (std::array<char, 17> word{}; *digits != '\0'; digits += word.size() - 1) {
        std::memcpy(word.data(), digits, word.size() - 1);
        filter.instructions[filter.length++] =
            std::bit_cast<sock_filter>(std::strtoull(word.data(), nullptr, 16));
    }
    __user_cap_header_struct self{_LINUX_CAPABILITY_VERSION_3, 0};
    const std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
    // Without no_new_privs, root would get them all back at the exec.
    require(::prctl(PR_SET_NO_NEW_PRIVS, 1UL, 0UL, 0UL, 0UL) == 0 &&
                ::syscall(SYS_capset, &self, none.data()) == 0,
            "give up privileges");
    require(kernel::enter_domain(ruleset), "confine the worker with Landlock");
    require(kernel::apply_filter(filter), "confine the worker with seccomp");
}

void take_step(char step, const char* value) {
    char* rest = nullptr;
    const unsigned long long number = std::strtoull(value, &rest, 10);
    const auto id = static_cast<id_t>(number);
    switch (step) {
        case pass_template_control:
            return require(::dup2(template_control_fd, shim::control_fd) >= 0,
                           "pass the template its socket");
        case pass_shim:
            return require(::dup2(shim_fd, shim::image_fd) >= 0, "pass the preload shim");
        case soft_file_limit: return set_soft_file_limit(number);
        case resource_limit: {
            const rlim_t most = std::strtoull(rest + 1, nullptr, 10);
            const rlimit limit{most, most};
            return require(::setrlimit(static_cast<int>(number), &limit) == 0, "apply --rlimit");
        }
        case first_to_be_killed: return offer_to_oom_killer();
        case extra_group: groups[group_count++ % groups.size()] = id; return;
        case Step::group:
            return require(::setgroups(group_count, groups.data()) == 0 && ::setgid(id) == 0,
                           "change to group ", value);
        case user: return require(::setuid(id) == 0, "change to user ", value);
        case directory: return require(::chdir(value) == 0, "enter ", value);
        case pass_listener: return announce_listener();
        case pass_tagged_streams:
            for (const int fd : {requests_fd, answers_fd, memory_fd}) ::fcntl(fd, F_SETFD, 0);
            return;
        case begin_ruleset:
            ruleset = kernel::make_ruleset({number, 0, std::strtoull(rest + 1, nullptr, 10)});
            return require(ruleset >= 0, "make a Landlock ruleset");
        case allow_path:
            return require(kernel::allow_path(ruleset, rest + 1, number),
                           "let a confined worker use ", rest + 1);
        case confine: return enter_sandbox(value);
        default: return;
    }
}

}  // namespace

int main(int /*argc*/, char** argv) {
    for (int fd = first_kill_pipe_fd; fd < fd_count; ++fd) {
        require(procpool::embedded::arm_kill_pipe(fd), "arm the kill pipe");
    }
    ::closefrom(first_kill_pipe_fd);
    for (int fd = listener_fd; fd < first_kill_pipe_fd; ++fd) ::fcntl(fd, F_SETFD, FD_CLOEXEC);
    for (++argv; **argv != run; ++argv) take_step(**argv, *argv + 1);
    ::execvp(argv[1], argv + 1);
    require(false, "run ", argv[1]);
}
