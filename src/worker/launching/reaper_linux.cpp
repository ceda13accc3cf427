#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "worker/launching/reaper.hpp"
#include "worker/observing/procfs.hpp"

namespace procpool::worker {
namespace {

// A child that has exited, 0 if all still run, or -1 if there are none. It is not reaped.
pid_t peek() {
    siginfo_t child{};
    return ::waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) == 0 ? child.si_pid : -1;
}

std::unordered_set<pid_t> children() {
    std::unordered_set<pid_t> found;
    if (peek() < 0) return found;
    for (const ProcessEntry& process : list_processes()) {
        if (process.parent == ::getpid() && process.pid > 1) found.insert(process.pid);
    }
    return found;
}

}  // namespace

Reaper::Reaper(io::Loop& loop)
    : inherited_(children()), child_exited_(loop, SIGCHLD, [this] { reap(); }) {
    ::prctl(PR_SET_CHILD_SUBREAPER, 1);
}

Reaper::~Reaper() {
    // When PID 1 exits the kernel kills the rest, and its /proc may show other pids than ours.
    if (::getpid() == 1) return;
    workers_.clear();
    followed_.clear();
    // Each death may orphan more. A child's pid is not reused before we reap it, so this is safe.
    for (const Time give_up = io::now() + 5s; io::now() < give_up; reap()) {
        auto strays = children();
        std::erase_if(strays, [this](pid_t pid) { return inherited_.contains(pid); });
        if (strays.empty()) return;
        for (const pid_t pid : strays) ::kill(pid, SIGKILL);
        std::this_thread::sleep_for(1ms);
    }
}

bool Reaper::follow(pid_t child, Exited exited) {
    // The number comes from a template, which may have fewer rights than we have.
    siginfo_t state{};
    const bool ours = child > 1 && ::waitid(P_PID, static_cast<id_t>(child), &state,
                                            WEXITED | WNOHANG | WNOWAIT) == 0;
    return ours && !workers_.contains(child) && !inherited_.contains(child) &&
           followed_.emplace(child, std::move(exited)).second;
}

void Reaper::forget(pid_t worker) {
    workers_.erase(worker);
    followed_.erase(worker);
}

void Reaper::reap() {
    for (pid_t pid = peek(); pid > 0 && !workers_.contains(pid); pid = peek()) {
        int status = 0;
        ::waitpid(pid, &status, WNOHANG);
        inherited_.erase(pid);
        if (const auto child = followed_.extract(pid)) {
            WIFSIGNALED(status) ? child.mapped()(0, WTERMSIG(status))
                                : child.mapped()(WEXITSTATUS(status), 0);
        }
    }
}

}  // namespace procpool::worker
