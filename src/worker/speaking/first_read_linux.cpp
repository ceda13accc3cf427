#include <sys/epoll.h>

#include <array>
#include <cctype>

#include "worker/speaking/first_read.hpp"

namespace procpool::worker {
namespace {

constexpr std::size_t portion = 16384;

bool follow(int poller, int fd, std::uint32_t events) {
    epoll_event event{.events = events, .data = {.fd = fd}};
    return ::epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event) == 0;
}

}  // namespace

FirstRead::FirstRead(io::Loop& loop, Channel& channel, std::function<void(Signs)> callback)
    : channel_(channel),
      callback_(std::move(callback)),
      poller_(loop, [this](io::Readiness) { on_events(); }) {}

Outcome FirstRead::prepare() {
    poller_.open(Fd(::epoll_create1(EPOLL_CLOEXEC)));
    return poller_ ? Outcome() : system_problem("cannot make a poller");
}

Result<std::size_t> FirstRead::offer(std::size_t most) {
    const int input = channel_.fd(Channel::End::input);
    const int output = channel_.fd(Channel::End::output);
    usual_size_ = ::fcntl(input, F_GETPIPE_SZ);
    if (::fcntl(input, F_SETPIPE_SZ, 1) < 0 || !follow(poller_.fd(), input, EPOLLOUT | EPOLLET)) {
        return system_problem("cannot be watched");
    }
    // That the empty pipe is writable is no news.
    epoll_event stale{};
    ::epoll_wait(poller_.fd(), &stale, 1, 0);
    if (output >= 0 && !follow(poller_.fd(), output, EPOLLIN)) {
        return system_problem("cannot be watched");
    }
    const std::size_t count = channel_.write_first(most);
    count == 0 ? finish() : poller_.want({.read = true});
    return count;
}

void FirstRead::finish() {
    // A user who has many pipes may not be allowed this. A small pipe is only slower.
    if (watching()) {
        ::fcntl(channel_.fd(Channel::End::input), F_SETPIPE_SZ, std::exchange(usual_size_, 0));
    }
    poller_.close();
}

void FirstRead::on_events() {
    std::array<epoll_event, 2> events{};
    const int count = ::epoll_wait(poller_.fd(), events.data(), events.size(), 0);
    if (count <= 0) return;
    const bool output_first = events[0].data.fd != channel_.fd(Channel::End::input);
    report(output_first, !output_first || count == 2);
}

void FirstRead::report(bool output_came_first, bool input_changed) {
    std::string output = output_came_first ? channel_.take(portion) : "";
    // The output keeps its place in the order until the poller is next asked, even if it is empty.
    if (!output.empty()) io::poll_now(poller_.fd(), POLLIN);
    // Asked after the output was taken: if it has still not read, all of that came before.
    callback_({channel_.read_so_far() > 0, input_changed, output_came_first, std::move(output)});
}

std::optional<std::size_t> echo_in(std::string_view output, char sent) {
    const std::string_view last_line = output.substr(output.rfind('\n') + 1);
    if (last_line.empty()) return 0;
    const auto last = static_cast<unsigned char>(last_line.back());
    const bool echoes = std::tolower(last) == std::tolower(static_cast<unsigned char>(sent));
    if (last_line.size() == 1) return echoes || std::isalnum(last) != 0 ? 1 : 0;
    return echoes ? std::nullopt : std::optional<std::size_t>(0);
}

}  // namespace procpool::worker
