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

namespace procpool::worker {
namespace {

constexpr std::size_t most_threads = 256;
constexpr std::size_t most_polled = 64;

// One thread, by its directory in /proc.
class Thread {
public:
    explicit Thread(std::string directory) : directory_(std::move(directory)) {}

    [[nodiscard]] std::string file(std::string_view name) const {
        auto text = read_file(fmt::format("{}/{}", directory_, name), 65536);
        return text ? std::move(*text) : "";
    }

    void add_to(Activity& activity, const struct stat& pipe) {
        const auto text = read_file(directory_ + "/syscall", 4096);
        if (!text) {
            const bool gone = ::access(directory_.c_str(), F_OK) != 0;
            (gone ? activity.running : activity.hidden) = true;
            return;
        }
        if (text->starts_with("-1 0x0 ")) return;  // It has exited.
        std::istringstream words(*text);
        words >> call_ >> std::hex;
        for (std::uint64_t& argument : arguments_) words >> argument;
        if (!words) {
            activity.running = true;
            return;
        }
        const Sleep sleep = describe_sleep();
        activity.polls |= sleep.polls;
        activity.has_alarm |= sleep.limited;
        activity.awaits_input |=
            std::ranges::any_of(sleep.fds, [&](int fd) { return leads_to(fd, pipe); });
        if (sleep.limited && !sleep.event_loop) {
            const std::string status = file("status");
            activity.nap += directory_ + status.substr(status.find("\nvoluntary_ctxt") + 1);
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
        return static_cast<int>(arguments_.at(place));
    }

    [[nodiscard]] Sleep describe_sleep() const {
        switch (call_) {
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
                return {.fds = selected(), .polls = true, .limited = arguments_[4] != 0};
            case SYS_ppoll: return {.fds = polled(), .polls = true, .limited = arguments_[2] != 0};
#ifdef SYS_epoll_wait
            case SYS_epoll_wait:
#endif
            case SYS_epoll_pwait:
                return {.fds = {integer(0)},
                        .polls = true,
                        .event_loop = true,
                        .limited = integer(3) >= 0};
            default: return {};
        }
    }

    // What cannot be read stays as it is.
    void copy(std::uint64_t address, std::span<std::byte> bytes) const {
        const Fd memory(::open((directory_ + "/mem").c_str(), O_RDONLY | O_CLOEXEC));
        std::ignore =
            ::pread(memory.get(), bytes.data(), bytes.size(), static_cast<off_t>(address));
    }

    [[nodiscard]] std::vector<int> polled() const {
        std::vector<pollfd> entries(std::min<std::size_t>(arguments_[1], most_polled));
        copy(arguments_[0], std::as_writable_bytes(std::span(entries)));
        std::vector<int> fds;
        for (const pollfd& entry : entries) {
            if ((entry.events & POLLIN) != 0) fds.push_back(entry.fd);
        }
        return fds;
    }

    [[nodiscard]] std::vector<int> selected() const {
        std::uint64_t set = 0;
        if (arguments_[1] != 0) copy(arguments_[1], std::as_writable_bytes(std::span(&set, 1)));
        std::vector<int> fds;
        for (int fd = 0; fd < std::min<int>(integer(0), most_polled); ++fd) {
            if ((set >> fd & 1U) != 0) fds.push_back(fd);
        }
        return fds;
    }

    // Whether the descriptor is the pipe, or an epoll that watches it.
    [[nodiscard]] bool leads_to(int fd, const struct stat& pipe) const {
        struct stat found {};
        if (::stat(fmt::format("{}/fd/{}", directory_, fd).c_str(), &found) != 0) return false;
        if (found.st_ino == pipe.st_ino && found.st_dev == pipe.st_dev) return true;
        return contains(file(fmt::format("fdinfo/{}", fd)), fmt::format(" ino:{:x} ", pipe.st_ino));
    }

    std::string directory_;
    long call_ = -1;
    std::array<std::uint64_t, 6> arguments_{};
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
            Thread thread(entry->path());
            thread.add_to(activity, pipe);
            std::istringstream children(thread.file("children"));
            for (pid_t child = 0; children >> child;) family.push_back(child);
        }
    }
    activity.hidden |= threads == 0;
    return activity;
}

}  // namespace procpool::worker
