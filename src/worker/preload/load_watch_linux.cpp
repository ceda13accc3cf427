#include <sys/syscall.h>

#include <algorithm>
#include <bit>
#include <csignal>

#include "base/text.hpp"
#include "worker/observing/proc_files.hpp"
#include "worker/preload/load_watch.hpp"
#include "worker/preload/other_tasks.hpp"
#include "worker/preload/shim_protocol.hpp"

namespace procpool::worker {
namespace {

// A program that changes its user can be hidden for a moment.
constexpr Duration longest_hiding = 1s;

constexpr const char* unwatchable =
    "cannot be watched, since procpool cannot read its /proc/PID/syscall; that needs a kernel "
    "that has the file, as gVisor does not, kernel.yama.ptrace_scope at 0 or 1, and "
    "CAP_SYS_PTRACE if the program runs as another user; a --function in Python or Ruby needs none "
    "of these";

bool catches_freeze_signal(pid_t pid) {
    return (proc_field(read_proc_file(pid, "status"), "SigCgt", 16) >> (shim::freeze_signal - 1) &
            1U) != 0;
}

}  // namespace

LoadWatch::LoadWatch(Host& host, Callbacks callbacks)
    : host_(host),
      callbacks_(std::move(callbacks)),
      next_survey_(host.loop, [this] { start_survey(); }) {}

void LoadWatch::start(pid_t pid, std::string work) {
    pid_ = pid;
    work_ = std::move(work);
    started_at_ = io::now();
    look_again();
}

void LoadWatch::look_again() {
    next_survey_.set_after(std::clamp<Duration>((io::now() - started_at_) / 20, 1ms, 20ms));
}

void LoadWatch::stop() {
    next_survey_.cancel();
    look_ = {};
}

Result<LoadWatch::Progress> LoadWatch::read_progress(pid_t pid, const std::string& work) {
    const Survey survey = take_survey(pid, {.requests = work});
    if (survey.waits.empty()) {
        // A hidden child does not matter, since a template may have no child once it waits.
        return Progress{.hidden = survey.hidden && SystemCall(pid).error != 0,
                        .has_shim = catches_freeze_signal(pid)};
    }
    const Wait& wait = survey.waits.front();
    // A child that polls the requests may only be checking them, before the program reads.
    if (wait.process != pid && wait.way != Wait::Way::poll)
        return refuse_wrapper(pid, wait.process);
    if (wait.thread == pid && wait.way == Wait::Way::event_loop) {
        return Problem{
            "waits for work in an event loop, as Node does, and not in a read or an accept, so it "
            "cannot be forked; leave out --preload, and keep workers warm with --spares"};
    }
    // Go catches every signal, so a handler alone does not prove that the shim is there.
    const bool mapped = contains(read_proc_file(pid, "maps"), shim::image_name);
    // After a signal's handler the kernel restarts a read, on whatever the descriptor is by then.
    return Progress{.wait = wait,
                    .freezable = wait.thread == pid && wait.way == Wait::Way::read,
                    .has_shim = mapped && catches_freeze_signal(pid)};
}

void LoadWatch::start_survey() {
    look_ = host_.inspections.run([pid = pid_, work = work_] { return read_progress(pid, work); },
                                  [this](const Result<Progress>& seen) { judge(seen); });
}

void LoadWatch::judge(const Result<Progress>& seen) {
    if (!seen) return callbacks_.refused(seen.problem().message);
    last_ = *seen;
    const Time now = io::now();
    hidden_since_ = last_.hidden ? std::min(hidden_since_, now) : forever;
    const bool hidden = hidden_since_ < now - longest_hiding;
    if (!hidden && !last_.freezable) return look_again();
    if (const auto shim = check_shim(); !shim) return callbacks_.refused(shim.problem().message);
    hidden ? callbacks_.refused(unwatchable) : callbacks_.waits();
}

// To its first thread, which is the one that was seen waiting.
Outcome LoadWatch::send_freeze_signal() const {
    siginfo_t signal{};
    signal.si_signo = shim::freeze_signal;
    signal.si_code = SI_QUEUE;
    signal.si_value = std::bit_cast<sigval>(last_.wait.value_or(Wait()).stack);
    if (::syscall(SYS_rt_tgsigqueueinfo, pid_, pid_, shim::freeze_signal, &signal) == 0) return {};
    return system_problem("cannot be signalled");
}

Outcome LoadWatch::check_shim() const {
    if (last_.has_shim) return {};
    return Problem{lacks_shim};
}

const char* LoadWatch::advice() const {
    if (!last_.wait || last_.freezable) {
        return "if it is still loading, raise that; if it waits in another way, leave out "
               "--preload";
    }
    return last_.wait->way == Wait::Way::poll
               ? "it is in poll or select, where it cannot be frozen, so leave out --preload"
               : "it waits on a second thread, which no fork would have, so leave out --preload";
}

}  // namespace procpool::worker
