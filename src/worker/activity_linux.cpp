#include <fmt/format.h>
#include <poll.h>
#include <sys/select.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <filesystem>
#include <span>
#include <sstream>
#include <vector>

#include "base/fd.hpp"
#include "base/text.hpp"
#include "worker/activity.hpp"
#include "worker/proc_files.hpp"

namespace procpool::worker {
namespace {

constexpr std::size_t most_threads = 256;
constexpr std::size_t most_polled = 64;

class Thread {
public:
    explicit Thread(pid_t id) : id_(id), call_(id) {}

    void add_to(Activity& activity, const struct stat& pipe) const {
        if (call_.exited) return;
        if (call_.number == SystemCall::none) {
            // One that has just gone was running, too.
            const bool hidden = call_.error != 0 && !read_proc_file(id_, "comm").empty();
            (hidden ? activity.hidden : activity.running) = true;
            return;
        }
        activity.hidden |= call_.is({SYS_io_uring_enter});
        const Sleep sleep = describe_sleep();
        activity.polls |= sleep.polls;
        activity.has_alarm |= sleep.limited;
        activity.awaits_input |=
            std::ranges::any_of(sleep.fds, [&](int fd) { return leads_to(fd, pipe); });
        if (sleep.limited && !sleep.event_loop) {
            activity.nap += fmt::format(
                "{}:{} ", id_,
                proc_field(read_proc_file(id_, "status"), "voluntary_ctxt_switches", 10));
        }
    }

private:
    struct Sleep {
        std::vector<int> fds{};  // Those that it wants to read.
        bool polls = false;
        bool event_loop = false;
        bool limited = false;
    };

    [[nodiscard]] int integer(std::size_t place) const {
        return static_cast<int>(call_.arguments.at(place));
    }

    [[nodiscard]] Sleep describe_sleep() const {
        switch (call_.number) {
            case SYS_read:
            case SYS_readv:
            case SYS_splice:
            case SYS_tee: return {.fds = {integer(0)}};
            case SYS_nanosleep:
            case SYS_clock_nanosleep: return {.limited = true};
#ifdef SYS_poll  // Newer architectures have only the other form of each.
            case SYS_poll: return {.fds = polled(), .polls = true, .limited = integer(2) >= 0};
            case SYS_select:
#endif
            case SYS_pselect6:
                return {.fds = selected(), .polls = true, .limited = call_.arguments[4] != 0};
            case SYS_ppoll:
                return {.fds = polled(), .polls = true, .limited = call_.arguments[2] != 0};
#ifdef SYS_epoll_wait
            case SYS_epoll_wait:
#endif
            case SYS_epoll_pwait:
                return {.fds = {integer(0)},
                        .polls = true,
                        .event_loop = true,
                        .limited = integer(3) >= 0};
#ifdef SYS_epoll_pwait2
            case SYS_epoll_pwait2:
                return {.fds = {integer(0)},
                        .polls = true,
                        .event_loop = true,
                        .limited = call_.arguments[3] != 0};
#endif
            default: return {};
        }
    }

    // What cannot be read stays as it is.
    void copy(std::uint64_t address, std::span<std::byte> bytes) const {
        const Fd memory(::open(fmt::format("/proc/{}/mem", id_).c_str(), O_RDONLY | O_CLOEXEC));
        std::ignore =
            ::pread(memory.get(), bytes.data(), bytes.size(), static_cast<off_t>(address));
    }

    [[nodiscard]] std::vector<int> polled() const {
        std::vector<pollfd> entries(std::min<std::size_t>(call_.arguments[1], most_polled));
        copy(call_.arguments[0], std::as_writable_bytes(std::span(entries)));
        std::vector<int> fds;
        for (const pollfd& entry : entries) {
            if ((entry.events & POLLIN) != 0) fds.push_back(entry.fd);
        }
        return fds;
    }

    [[nodiscard]] std::vector<int> selected() const {
        std::uint64_t set = 0;
        if (call_.arguments[1] != 0)
            copy(call_.arguments[1], std::as_writable_bytes(std::span(&set, 1)));
        std::vector<int> fds;
        for (int fd = 0; fd < std::min<int>(integer(0), most_polled); ++fd) {
            if ((set >> fd & 1U) != 0) fds.push_back(fd);
        }
        return fds;
    }

    // Whether the descriptor is the pipe, or an epoll that watches it.
    [[nodiscard]] bool leads_to(int fd, const struct stat& pipe) const {
        struct stat found {};
        if (::stat(fmt::format("/proc/{}/fd/{}", id_, fd).c_str(), &found) != 0) return false;
        if (found.st_ino == pipe.st_ino && found.st_dev == pipe.st_dev) return true;
        return contains(read_proc_file(id_, fmt::format("fdinfo/{}", fd)),
                        fmt::format(" ino:{:x} ", pipe.st_ino));
    }

    pid_t id_;
    SystemCall call_;
};

}  // namespace

Activity activity_of(pid_t leader, int input) {
    struct stat pipe {};
    ::fstat(input, &pipe);
    Activity activity;
    std::vector<pid_t> family{leader};
    std::size_t threads = 0;
    for (std::size_t next = 0; next < family.size(); ++next) {
        std::error_code error;
        for (std::filesystem::directory_iterator
                 entry(fmt::format("/proc/{}/task", family[next]), error),
             end;
             !error && entry != end; entry.increment(error)) {
            activity.hidden |= ++threads > most_threads;
            if (threads > most_threads) return activity;
            const pid_t id = std::stoi(entry->path().filename());
            Thread(id).add_to(activity, pipe);
            std::istringstream children(read_proc_file(id, fmt::format("task/{}/children", id)));
            for (pid_t child = 0; children >> child;) family.push_back(child);
        }
    }
    activity.hidden |= threads == 0;
    return activity;
}

}  // namespace procpool::worker
