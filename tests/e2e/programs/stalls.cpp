// For LD_PRELOAD, in tools/test-stalled. It makes processes sleep at random around the calls by
// which others see what they do, as if they had lost the processor there. PROCPOOL_STALL says
// which.
#include <dlfcn.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <random>
#include <string_view>

namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::nanoseconds longest_stall = 40ms;
// After a burst of stalls, a process loses a third of its time, so that long tests still end.
constexpr auto burst = 3s;
constexpr int price = 3;

bool is_chosen() noexcept {
    const char* chosen = std::getenv("PROCPOOL_STALL");
    std::string_view role = "workers";
    if (std::string_view(program_invocation_short_name).starts_with("procpool")) role = "procpool";
    if (std::getenv("SANDBOX") == nullptr) role = "tests";
    return chosen != nullptr && role == chosen;
}

const bool chosen = is_chosen();

void stall() {
    static std::atomic<Clock::time_point> paid_at;
    const auto now = Clock::now();
    if (!chosen || paid_at.load() > now + burst) return;
    // The seed is the time, so that forks differ.
    std::minstd_rand random(static_cast<unsigned>(now.time_since_epoch().count()));
    if (random() % 3 == 0) return;
    const auto length = std::chrono::nanoseconds(random()) % longest_stall;
    paid_at = std::max(paid_at.load(), now) + price * length;
    const timespec time{.tv_sec = 0, .tv_nsec = length.count()};
    const int error = errno;
    ::syscall(SYS_nanosleep, &time, nullptr);
    errno = error;
}

// A program reads many files as it loads, which would use up the burst.
void stall_unless_file(long descriptor) {
    struct stat status {};
    if (chosen && ::fstat(static_cast<int>(descriptor), &status) == 0 && !S_ISREG(status.st_mode) &&
        !S_ISDIR(status.st_mode)) {
        stall();
    }
}

}  // namespace

// Each of these takes at most six integers or pointers, so one signature fits all.
#define AROUND(name, before, after)                                                 \
    long stalled_##name(long, long, long, long, long, long) asm(#name);             \
    long stalled_##name(long first, long b, long c, long d, long e, long f) {       \
        static auto* const real =                                                   \
            reinterpret_cast<decltype(stalled_##name)*>(::dlsym(RTLD_NEXT, #name)); \
        before;                                                                     \
        const long result = real(first, b, c, d, e, f);                             \
        after;                                                                      \
        return result;                                                              \
    }

AROUND(read, stall_unless_file(first), )
AROUND(close, stall_unless_file(first), )
AROUND(recv, stall(), )
AROUND(unlink, stall(), )
AROUND(execve, stall(), )
AROUND(_exit, stall(), )
AROUND(fork, , stall())
AROUND(clock_nanosleep, , stall())
AROUND(write, stall(), stall())
AROUND(writev, stall(), stall())
AROUND(send, stall(), stall())
AROUND(sendmsg, stall(), stall())
AROUND(epoll_wait, stall(), stall())
AROUND(epoll_pwait, stall(), stall())
AROUND(kill, stall(), stall())
AROUND(listen, stall(), stall())
AROUND(rename, stall(), stall())
