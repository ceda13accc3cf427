#include <fmt/format.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <set>
#include <span>
#include <sstream>

#include "base/text.hpp"
#include "base/time.hpp"
#include "worker/observing/proc_files.hpp"
#include "worker/observing/survey.hpp"

namespace procpool::worker {
namespace {

constexpr std::size_t most_threads = 256;
constexpr std::size_t most_descriptors = 64;  // Of one poll, or of one process in a pipeline.
constexpr std::size_t most_stages = 16;
constexpr Duration long_sleep = 250ms;

// Unlike stat, this does not ask the file system, which may be slow.
std::string link_of(pid_t thread, std::uint64_t fd) {
    std::error_code ignored;
    return std::filesystem::read_symlink(fmt::format("/proc/{}/fd/{}", thread, fd), ignored);
}

bool holds(pid_t process, const std::string& stream) {
    for (std::size_t fd = 0; fd < most_descriptors; ++fd) {
        if (link_of(process, fd) == stream) return true;
    }
    return false;
}

bool is_shortage(int error) { return error == EMFILE || error == ENFILE || error == ENOMEM; }

// What one thread is doing.
class Sleeper {
public:
    Sleeper(pid_t process, pid_t id) : process_(process), id_(id), call_(id), sleep_(describe()) {}

    // The files of a thread that is exiting are closed too, but it has no memory any more.
    [[nodiscard]] bool is_denied() const {
        return call_.error != 0 && !is_shortage(call_.error) &&
               std::strtoull(read_proc_file(id_, "statm").c_str(), nullptr, 10) > 0;
    }
    [[nodiscard]] bool runs() const { return call_.number == SystemCall::none && !call_.exited; }

    void add_to(Survey& survey) const {
        if (is_shortage(call_.error) || is_denied()) {
            survey.hidden = true;
            return;
        }
        survey.running |= runs();  // One that has just gone was running, too.
        survey.polls |= sleep_.way != Wait::Way::read;
        survey.has_alarm |= sleep_.limit.has_value();
        survey.sleeps_long |= sleep_.limit > long_sleep;
    }

    [[nodiscard]] std::optional<Wait> wait_on(const std::string& stream) const {
        if (std::ranges::none_of(sleep_.fds, [&](int fd) { return leads_to(fd, stream); })) {
            return std::nullopt;
        }
        // It may have woken, and given the descriptor to the stream, since it was seen.
        const SystemCall again(id_);
        if (again.number != call_.number || again.stack != call_.stack) return std::nullopt;
        return Wait{process_, id_, sleep_.way, call_.number, call_.arguments[0], call_.stack};
    }

private:
    struct Sleep {
        std::vector<int> fds{};  // Those that it wants to read.
        Wait::Way way = Wait::Way::read;
        std::optional<Duration> limit{};
    };

    [[nodiscard]] int integer(std::size_t place) const {
        return static_cast<int>(call_.arguments.at(place));
    }

    [[nodiscard]] std::optional<Duration> milliseconds(std::size_t place) const {
        if (integer(place) < 0) return std::nullopt;
        return std::chrono::milliseconds(integer(place));
    }

    // From a timespec, or with another `unit`, a timeval.
    [[nodiscard]] std::optional<Duration> time_at(std::size_t place,
                                                  std::chrono::nanoseconds unit = 1ns) const {
        if (call_.arguments.at(place) == 0) return std::nullopt;
        std::array<std::uint64_t, 2> time{};
        copy(call_.arguments.at(place), std::as_writable_bytes(std::span(time)));
        // It is the worker's memory, so any number may be there.
        return std::chrono::seconds(static_cast<std::uint32_t>(time[0])) +
               std::chrono::ceil<Duration>(unit * static_cast<std::uint32_t>(time[1]));
    }

    // Of clock_nanosleep. Python gives it the time at which to wake.
    [[nodiscard]] Duration time_left() const {
        timespec now{};
        if ((integer(1) & TIMER_ABSTIME) != 0) ::clock_gettime(integer(0), &now);
        return time_at(2).value_or(Duration()) - std::chrono::seconds(now.tv_sec) -
               Duration(now.tv_nsec / 1000);
    }

    [[nodiscard]] Sleep describe() const {
        using enum Wait::Way;
        switch (call_.number) {
            case SYS_read:
            case SYS_readv:
            case SYS_splice:
            case SYS_tee:
            case SYS_accept:
            case SYS_accept4: return {{integer(0)}};
            case SYS_nanosleep: return {.limit = time_at(0)};
            case SYS_clock_nanosleep: return {.limit = time_left()};
#ifdef SYS_poll  // Newer architectures have only the other form of each.
            case SYS_poll: return {polled(), poll, milliseconds(2)};
            case SYS_select: return {selected(), poll, time_at(4, 1us)};
#endif
            case SYS_pselect6: return {selected(), poll, time_at(4)};
            case SYS_ppoll: return {polled(), poll, time_at(2)};
#ifdef SYS_epoll_wait
            case SYS_epoll_wait:
#endif
            case SYS_epoll_pwait: return {{integer(0)}, event_loop, milliseconds(3)};
#ifdef SYS_epoll_pwait2
            case SYS_epoll_pwait2: return {{integer(0)}, event_loop, time_at(3)};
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
        std::vector<pollfd> entries(std::min<std::size_t>(call_.arguments[1], most_descriptors));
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
        for (int fd = 0; fd < std::min<int>(integer(0), most_descriptors); ++fd) {
            if ((set >> fd & 1U) != 0) fds.push_back(fd);
        }
        return fds;
    }

    // Whether the descriptor is the stream, or an epoll that watches it.
    [[nodiscard]] bool leads_to(int fd, const std::string& stream) const {
        const std::string link = link_of(id_, fd);
        if (link != "anon_inode:[eventpoll]") return link == stream;
        const auto inode = std::strtoull(&stream[stream.find('[') + 1], nullptr, 10);
        return contains(read_proc_file(id_, fmt::format("fdinfo/{}", fd)),
                        fmt::format(" ino:{:x} ", inode));
    }

    pid_t process_;
    pid_t id_;
    SystemCall call_;
    Sleep sleep_;
};

// The threads of a process and of its descendants.
class Family {
public:
    explicit Family(pid_t leader) : processes_{leader} {
        for (std::size_t next = 0; next < processes_.size() && complete_; ++next) {
            add_threads_of(processes_[next]);
        }
        complete_ = complete_ && !threads_.empty();
    }

    // One that is in a read is preferred. Each call looks afresh.
    std::optional<Wait> find_wait(const std::string& stream, Survey& survey) {
        survey.hidden |= !complete_;
        std::optional<Wait> found;
        for (const auto& [process, id] : threads_) {
            const Sleeper sleeper(process, id);
            sleeper.add_to(survey);
            if (sleeper.is_denied()) denied_.insert(process);
            if (found && found->way == Wait::Way::read) continue;
            if (const auto wait = sleeper.wait_on(stream)) found = wait;
        }
        return found;
    }

    [[nodiscard]] bool another_holds(const std::string& stream, pid_t than) const {
        return std::ranges::any_of(
            processes_, [&](pid_t process) { return process != than && holds(process, stream); });
    }

    // Whether only a process that /proc refuses to show can be reading what `feeder` writes.
    [[nodiscard]] bool is_closed(const std::string& stream, pid_t feeder) const {
        return !denied_.empty() && std::ranges::none_of(processes_, [&](pid_t process) {
            return process != feeder && !denied_.contains(process) && holds(process, stream);
        });
    }

    // The stdin of a process that `feeder` can write to, and whose stdout is the replies. That is
    // how awk's `print | "program"` looks.
    [[nodiscard]] std::string side_pipe(pid_t feeder, const StreamNames& streams) const {
        for (const pid_t process : processes_) {
            if (process == feeder || link_of(process, STDOUT_FILENO) != streams.replies) continue;
            std::string input = link_of(process, STDIN_FILENO);
            const bool inherited =
                input == streams.requests || input == link_of(feeder, STDIN_FILENO);
            if (!inherited && !input.empty() && !input.starts_with("/dev/") &&
                holds(feeder, input)) {
                return input;
            }
        }
        return {};
    }

    [[nodiscard]] std::vector<Writes> writes_of(pid_t process) const {
        static const bool counted = ::access("/proc/self/io", F_OK) == 0;
        std::vector<Writes> all;
        for (const auto& [owner, id] : threads_) {
            if (owner != process) continue;
            // In this order, since a thread that has stopped running has counted its write.
            const bool runs = Sleeper(process, id).runs();
            const std::string io = read_proc_file(process, fmt::format("task/{}/io", id));
            if (!counted) all.push_back({id});
            if (!io.empty()) all.push_back({id, proc_field(io, "wchar", 10), runs});
        }
        return all;
    }

private:
    void add_threads_of(pid_t process) {
        std::error_code error;
        for (std::filesystem::directory_iterator
                 entry(fmt::format("/proc/{}/task", process), error),
             end;
             !error && entry != end && complete_; entry.increment(error)) {
            const pid_t id = std::stoi(entry->path().filename());
            threads_.emplace_back(process, id);
            complete_ = threads_.size() <= most_threads;
            std::istringstream children(read_proc_file(id, fmt::format("task/{}/children", id)));
            for (pid_t child = 0; children >> child;) processes_.push_back(child);
        }
        // As under hidepid. Any process but the leader may just have gone.
        if (error && threads_.empty() && !is_shortage(error.value())) denied_.insert(process);
    }

    std::vector<pid_t> processes_;
    std::vector<std::pair<pid_t, pid_t>> threads_;
    std::set<pid_t> denied_;
    bool complete_ = true;
};

}  // namespace

std::string stream_name(int fd) {
    struct stat file {};
    if (::fstat(fd, &file) != 0) return {};
    if (S_ISFIFO(file.st_mode)) return fmt::format("pipe:[{}]", file.st_ino);
    if (S_ISSOCK(file.st_mode)) return fmt::format("socket:[{}]", file.st_ino);
    std::array<char, 64> terminal{};
    ::ptsname_r(fd, terminal.data(), terminal.size());
    return terminal.data();
}

// A pipeline is looked at from its start: a process that waits has passed on all that it had, so if
// the next one waits after that, it has too.
Survey take_survey(pid_t leader, const StreamNames& streams) {
    Family family(leader);
    Survey survey;
    std::string stream = streams.requests;
    while (const auto wait = family.find_wait(stream, survey)) {
        survey.waits.push_back(*wait);
        stream = streams.replies.empty() ? "" : link_of(wait->thread, STDOUT_FILENO);
        const bool elsewhere = stream != streams.replies && stream != streams.errors;
        const bool piped = elsewhere && stream.starts_with("pipe:") &&
                           (survey.hidden || family.another_holds(stream, wait->process));
        if (piped && survey.waits.size() < most_stages) continue;

        survey.seen = Seen::waiting;
        survey.relayed = piped || (elsewhere && stream.starts_with("socket:"));
        survey.plain = !survey.relayed;
        // A helper that writes the replies must be seen to wait too.
        const std::string side =
            streams.replies.empty() ? "" : family.side_pipe(wait->process, streams);
        if (const auto helper = side.empty() ? std::nullopt : family.find_wait(side, survey)) {
            survey.waits.push_back(*helper);
        } else if (!side.empty()) {
            survey.plain = false;
        }
        const auto reads = [](const Wait& each) { return each.way == Wait::Way::read; };
        survey.plain = survey.plain && std::ranges::all_of(survey.waits, reads);
        survey.writes = family.writes_of(survey.waits.back().process);
        return survey;
    }
    survey.seen = survey.hidden ? Seen::unknown : Seen::busy;
    survey.closed =
        family.is_closed(stream, survey.waits.empty() ? 0 : survey.waits.back().process);
    return survey;
}

}  // namespace procpool::worker
