// For LD_PRELOAD. While the file `stall` exists, the disk stalls. While `step` exists, the time of
// day is off by the number of seconds in it. Both are in the working directory.
#include <sys/syscall.h>
#include <unistd.h>

#include <ctime>
#include <fstream>

namespace {

int sync_slowly(int descriptor) {
    while (::access("stall", F_OK) == 0) {
        std::ofstream("stalled").flush();
        ::usleep(5000);
    }
    return static_cast<int>(::syscall(SYS_fsync, descriptor));
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved.
int fsync(int descriptor) { return sync_slowly(descriptor); }
int fdatasync(int descriptor) { return sync_slowly(descriptor); }

int clock_gettime(clockid_t clock, timespec* time) noexcept {
    const long status = ::syscall(SYS_clock_gettime, clock, time);
    if (long step = 0; clock == CLOCK_REALTIME && std::ifstream("step") >> step)
        time->tv_sec += step;
    return static_cast<int>(status);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
