#include <seccomp.h>
#include <sys/syscall.h>

#include <csignal>
#include <thread>

#include "base/units.hpp"
#include "worker/observing/proc_files.hpp"
#include "worker/observing/procfs_stat.hpp"
#include "worker/observing/stack.hpp"
#include "worker/observing/usage.hpp"

namespace procpool::worker {
namespace {

using SteadyClock = std::chrono::steady_clock;

// A program that has no handler ignores it.
constexpr int stack_signal = SIGWINCH;
constexpr std::size_t longest_stack = 64 * kibibyte;
constexpr std::size_t most_threads_shown = 64;

std::string name_of_task(pid_t task) { return printable(chomp(read_proc_file(task, "comm"))); }

std::string describe_activity(pid_t task) {
    if (const Stat stat(task); stat && stat.stopped()) return "is stopped by a signal";
    const SystemCall call(task);
    if (call.error != 0) return "is hidden from /proc";
    if (call.exited) return "has exited";
    if (call.number == SystemCall::none) return "is running";
    const std::unique_ptr<char, void (*)(void*)> known(
        ::seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, static_cast<int>(call.number)),
        std::free);
    std::string text = known ? fmt::format("waits in {}", known.get())
                             : fmt::format("waits in system call {}", call.number);
    if (!call.is({SYS_read, SYS_readv, SYS_write, SYS_writev, SYS_recvfrom, SYS_sendto, SYS_connect,
                  SYS_accept, SYS_accept4, SYS_flock, SYS_fcntl, SYS_fsync, SYS_openat})) {
        return text;
    }
    std::error_code no_file;
    const auto file = std::filesystem::read_symlink(
        fmt::format("/proc/{}/fd/{}", task, call.arguments[0]), no_file);
    return no_file ? text : fmt::format("{} on {}", text, printable(file.native()));
}

std::string ask_kernel(pid_t group) {
    std::string text;
    std::size_t shown = 0;
    auto groups = find_members({group}, {});
    for (const auto& [pid, time] : groups[group]) {
        for (const pid_t task : thread_ids(pid)) {
            if (++shown > most_threads_shown) return text + "and more\n";
            text += fmt::format("{} {} ({}) {}\n", task == pid ? "process" : "  thread", task,
                                name_of_task(task), describe_activity(task));
        }
    }
    return text;
}

// Whether the thread has yet to take the signal, is in its handler, or blocks it.
bool is_held_up(pid_t thread) {
    const std::string status = read_proc_file(thread, "status");
    const std::uint64_t signals =
        proc_field(status, "SigPnd", 16) | proc_field(status, "SigBlk", 16);
    return (signals >> (stack_signal - 1U) & 1U) != 0;
}

std::string take_written(int memory) {
    const auto size = static_cast<std::size_t>(std::max<off_t>(::lseek(memory, 0, SEEK_CUR), 0));
    std::string text(std::min(size, longest_stack), '\0');
    text.resize(static_cast<std::size_t>(
        std::max<ssize_t>(::pread(memory, text.data(), text.size(), 0), 0)));
    ::lseek(memory, 0, SEEK_SET);
    return text;
}

// Python's handler may walk only its own thread's frames. Those of a running thread would change
// under it, and the worker would crash.
std::string ask_each_thread(pid_t pid, int memory, SteadyClock::time_point deadline) {
    std::string text;
    for (const pid_t thread : thread_ids(pid)) {
        if (text.size() > longest_stack || SteadyClock::now() > deadline) break;
        if (is_held_up(thread) || ::syscall(SYS_tgkill, pid, thread, stack_signal) != 0) continue;
        // Twice, since the signal is neither pending nor blocked while the kernel delivers it.
        for (int clear = 0; clear < 2 && SteadyClock::now() < deadline;) {
            std::this_thread::sleep_for(200us);
            clear = is_held_up(thread) ? 0 : clear + 1;
        }
        const std::string stack = take_written(memory);
        const std::string_view frames =
            std::string_view(stack).substr(first_line_with_end(stack).size());
        if (frames.empty()) continue;  // It is not one of Python's.
        text += fmt::format("thread {} {}, innermost call first:\n{}", thread,
                            describe_activity(thread), frames);
    }
    return text;
}

std::string ask_process(pid_t pid, int memory, SteadyClock::time_point deadline) {
    if (pid <= 1 || ::kill(pid, stack_signal) != 0) return {};
    while (::lseek(memory, 0, SEEK_CUR) == 0 && SteadyClock::now() < deadline) {
        std::this_thread::sleep_for(1ms);
    }
    return take_written(memory);
}

// The runner's own frames tell the user nothing.
std::string without_runner_frames(std::string_view stack) {
    std::string text;
    for (const std::string_view line : split(chomp(stack), '\n')) {
        const bool ours = contains(line, "/procpool-run.") &&
                          (contains(line, "/runner") || contains(line, "/forking."));
        if (!ours) text.append(printable(line)) += '\n';
    }
    return text;
}

}  // namespace

std::string read_stack(const StackQuestion& question, Duration patience) {
    using Whom = StackQuestion::Whom;
    if (question.whom == Whom::kernel) return ask_kernel(question.pid);
    const int memory = question.memory->get();
    ::lseek(memory, 0, SEEK_SET);
    const auto ask = question.whom == Whom::process ? ask_process : ask_each_thread;
    const std::string stack = ask(question.pid, memory, SteadyClock::now() + patience);
    if (stack.empty()) return ask_kernel(question.pid);
    // It may be waiting for a child.
    const std::string processes = ask_kernel(question.pid);
    return without_runner_frames(stack) + (count_lines(processes) > 1 ? processes : "");
}

}  // namespace procpool::worker
