// A template from its start until it is frozen: it is looked at until it waits for work, is sent
// the freeze signal, answers, and is inspected.

#include <fmt/format.h>
#include <sys/syscall.h>

#include <algorithm>
#include <bit>
#include <csignal>

#include "base/units.hpp"
#include "worker/preload/template.hpp"

namespace procpool::worker {
namespace {

constexpr const char* lacks_shim =
    "did not load the library that --preload needs, as no static, setuid or Go program does, nor "
    "one that a wrapper starts with execl; name a dynamically linked program, or leave out "
    "--preload";

// A program that changes its user can be hidden for a moment.
constexpr Duration longest_hiding = 1s;

}  // namespace

void Template::look_later() {
    if (state_ != State::loading) return;
    next_look_.set_after(std::clamp<Duration>((io::now() - started_at_) / 20, 1ms, 20ms));
}

void Template::look() {
    inspection_ = host_.inspections.run(
        [leader = pid(), work = work_] { return look_at_template(leader, work); },
        [this](const Result<Sighting>& sighting) { judge(sighting); });
}

void Template::judge(const Result<Sighting>& sighting) {
    if (process_.exited()) return;
    if (!sighting) return fail(sighting.problem().message);
    last_sighting_ = *sighting;
    const Time now = io::now();
    hidden_since_ =
        sighting->kind == Sighting::Kind::hidden ? std::min(hidden_since_, now) : forever;
    if (hidden_since_ < now - longest_hiding) {
        return fail(
            !sighting->has_shim
                ? lacks_shim
                : "cannot be watched, since procpool may not read its /proc/PID/syscall; "
                  "that needs kernel.yama.ptrace_scope at 0 or 1, and CAP_SYS_PTRACE if the "
                  "program runs as another user");
    }
    if (sighting->kind != Sighting::Kind::waiting) return look_later();
    if (!sighting->has_shim) return fail(lacks_shim);
    if (!control_) {
        return fail(
            fmt::format("closed descriptor {}, which --preload needs; make the program keep "
                        "it, or leave out --preload",
                        shim::control_fd));
    }
    drain();
    if (state_ != State::loading) return;
    awaits_output_ ? look_later() : send_freeze_signal(sighting->stack);
}

// To its first thread, which is the one that was seen waiting.
void Template::send_freeze_signal(std::uintptr_t stack) {
    siginfo_t signal{};
    signal.si_signo = shim::freeze_signal;
    signal.si_code = SI_QUEUE;
    signal.si_value = std::bit_cast<sigval>(stack);
    state_ = State::freezing;
    if (::syscall(SYS_rt_tgsigqueueinfo, pid(), pid(), shim::freeze_signal, &signal) != 0) {
        fail(system_problem("cannot be signalled").message);
    }
}

void Template::on_answer() {
    const io::Chunk answer(control_.fd(), 1);
    if (answer.ended) control_.close();
    if (answer.count == 0 || state_ != State::freezing) return;
    if (static_cast<shim::Answer>(answer.bytes()[0]) != shim::Answer::frozen) {
        state_ = State::loading;
        return look_later();
    }
    inspection_ = host_.inspections.run(
        [leader = pid(), streams = streams_, may_share = settings_.preload_anyway] {
            return plan_forks(leader, streams, may_share);
        },
        [this](Result<std::vector<shim::Change>> plan) { on_plan(std::move(plan)); });
}

void Template::on_plan(Result<std::vector<shim::Change>> plan) {
    if (process_.exited()) return;
    if (!plan) return fail(plan.problem().message);
    drain();
    if (state_ != State::freezing) return;
    changes_ = std::move(*plan);
    state_ = State::frozen;
    start_timer_.cancel();
    diagnostics_.forget(true);
    callbacks_.frozen();
}

void Template::on_start_timeout() {
    drain();
    const std::string limit =
        "within --start-timeout " + format_duration(settings_.rules.start_timeout);
    const char* wait =
        settings_.worker_socket ? "an accept on its listener" : "a read of its requests";
    std::string story = fmt::format("did not wait in {} {}; ", wait, limit);
    if (state_ == State::freezing) {
        story = fmt::format("was not frozen {}; it may block signal {}, or hang when it forks",
                            limit, shim::freeze_signal);
    } else if (!last_sighting_.has_shim) {
        story = lacks_shim;
    } else if (awaits_output_) {
        story = "did not print a line that matches --ready-output " + limit;
    } else if (last_sighting_.kind == Sighting::Kind::polling) {
        story +=
            "it is in poll or select, and if that is how it waits for work, leave out --preload";
    } else {
        story +=
            "if it is still loading, raise that; if it waits in another way or on another "
            "thread, leave out --preload";
    }
    fail(story, true);
}

}  // namespace procpool::worker
