#include <sys/syscall.h>

#include <algorithm>
#include <bit>
#include <csignal>

#include "worker/preload/lookout.hpp"

namespace procpool::worker {
namespace {

// A program that changes its user can be hidden for a moment.
constexpr Duration longest_hiding = 1s;

constexpr const char* unwatchable =
    "cannot be watched, since procpool cannot read its /proc/PID/syscall; that needs a kernel "
    "that has the file, as gVisor does not, kernel.yama.ptrace_scope at 0 or 1, and "
    "CAP_SYS_PTRACE if the program runs as another user; a --function in Python or Ruby needs none "
    "of these";

}  // namespace

Lookout::Lookout(Host& host, Callbacks callbacks)
    : host_(host), callbacks_(std::move(callbacks)), next_look_(host.loop, [this] { look(); }) {}

void Lookout::start(pid_t pid, FileId work) {
    pid_ = pid;
    work_ = work;
    started_at_ = io::now();
    look_again();
}

void Lookout::look_again() {
    next_look_.set_after(std::clamp<Duration>((io::now() - started_at_) / 20, 1ms, 20ms));
}

void Lookout::stop() {
    next_look_.cancel();
    look_ = {};
}

void Lookout::look() {
    look_ =
        host_.inspections.run([pid = pid_, work = work_] { return look_at_template(pid, work); },
                              [this](const Result<Glimpse>& glimpse) { judge(glimpse); });
}

void Lookout::judge(const Result<Glimpse>& glimpse) {
    if (!glimpse) return callbacks_.refused(glimpse.problem().message);
    last_ = *glimpse;
    const Time now = io::now();
    hidden_since_ = last_.kind == Glimpse::Kind::hidden ? std::min(hidden_since_, now) : forever;
    const bool hidden = hidden_since_ < now - longest_hiding;
    if (!hidden && last_.kind != Glimpse::Kind::waiting) return look_again();
    if (const auto shim = check_shim(); !shim) return callbacks_.refused(shim.problem().message);
    hidden ? callbacks_.refused(unwatchable) : callbacks_.waits();
}

// To its first thread, which is the one that was seen waiting.
Outcome Lookout::send_freeze_signal() const {
    siginfo_t signal{};
    signal.si_signo = shim::freeze_signal;
    signal.si_code = SI_QUEUE;
    signal.si_value = std::bit_cast<sigval>(last_.stack);
    if (::syscall(SYS_rt_tgsigqueueinfo, pid_, pid_, shim::freeze_signal, &signal) == 0) return {};
    return system_problem("cannot be signalled");
}

Outcome Lookout::check_shim() const {
    if (last_.has_shim) return {};
    return Problem{
        "did not load the library that --preload needs, as no static, setuid or Go program does, "
        "nor one that a wrapper starts with execl; name a dynamically linked program, or leave out "
        "--preload"};
}

const char* Lookout::advice() const {
    if (last_.kind == Glimpse::Kind::polling) {
        return "it is in poll or select, and if that is how it waits for work, leave out --preload";
    }
    return "if it is still loading, raise that; if it waits in another way or on another thread, "
           "leave out --preload";
}

}  // namespace procpool::worker
