#include "cli/map/interrupts.hpp"

#include <sys/eventfd.h>
#include <sysexits.h>

#include <atomic>
#include <csignal>

#include "base/time.hpp"
#include "cli/command.hpp"
#include "cli/map/job.hpp"

namespace procpool::cli {
namespace {

// timeout(1) signals its child and then its whole group, and means one signal by that.
constexpr auto echo_time = 50ms;

std::atomic<int> event = -1;
std::atomic<int> arrived = 0;
std::atomic<int> first_signal = 0;
std::atomic<Clock::time_point> first_time;

void handle_both(void (*handler)(int)) {
    struct sigaction action {};
    action.sa_handler = handler;
    action.sa_flags = SA_RESTART;
    ::sigfillset(&action.sa_mask);
    for (const int number : {SIGINT, SIGTERM}) ::sigaction(number, &action, nullptr);
}

void on_signal(int number) {
    const int saved_errno = errno;
    if (arrived == 0) {
        first_signal = number;
        first_time = Clock::now();
        arrived = 1;
    } else if (number != first_signal || Clock::now() - first_time.load() > echo_time) {
        arrived = 2;
        handle_both(SIG_DFL);  // So a third signal ends this process even if it is stuck.
    }
    ::eventfd_write(event, 1);
    errno = saved_errno;
}

}  // namespace

Interrupts::Interrupts() : event_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
    if (!event_) throw Fatal(EX_OSERR, system_problem("cannot watch for signals").message);
    event = event_.get();
    handle_both(on_signal);
}

Interrupts::~Interrupts() { handle_both(SIG_DFL); }

int Interrupts::count() {
    eventfd_t ignored = 0;
    if (arrived > 0) ::eventfd_read(event_.get(), &ignored);
    return arrived;
}

int Interrupts::exit_status() { return 128 + first_signal; }

}  // namespace procpool::cli
