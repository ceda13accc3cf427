#include <sys/epoll.h>

#include <array>
#include <cctype>

#include "worker/first_read.hpp"

namespace procpool::worker {
namespace {

bool follow(int poller, int fd, std::uint32_t events) {
    epoll_event event{.events = events, .data = {.fd = fd}};
    return ::epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event) == 0;
}

}  // namespace

FirstRead::FirstRead(io::Loop& loop, std::function<void(Signs)> callback)
    : callback_(std::move(callback)), poller_(loop, [this](io::Readiness) { on_events(); }) {}

Outcome FirstRead::prepare() {
    poller_.open(Fd(::epoll_create1(EPOLL_CLOEXEC)));
    return poller_ ? Outcome() : system_problem("cannot make a poller");
}

bool FirstRead::watch(int input, int output) {
    input_ = input;
    usual_size_ = ::fcntl(input, F_GETPIPE_SZ);
    if (::fcntl(input, F_SETPIPE_SZ, 1) < 0 || !follow(poller_.fd(), input, EPOLLOUT | EPOLLET)) {
        return false;
    }
    // That the empty pipe is writable is no news.
    epoll_event stale{};
    ::epoll_wait(poller_.fd(), &stale, 1, 0);
    poller_.want({.read = true});
    return output < 0 || follow(poller_.fd(), output, EPOLLIN);
}

void FirstRead::finish() {
    // A user who has many pipes may not be allowed this. A small pipe is only slower.
    if (watching()) ::fcntl(std::exchange(input_, -1), F_SETPIPE_SZ, usual_size_);
    poller_.close();
}

void FirstRead::on_events() {
    std::array<epoll_event, 2> events{};
    const int count = ::epoll_wait(poller_.fd(), events.data(), events.size(), 0);
    if (count <= 0) return;
    const bool output_first = events[0].data.fd != input_;
    callback_({.output_came_first = output_first, .input_changed = !output_first || count == 2});
}

std::size_t echo_in(std::string_view output, char sent) {
    const std::string_view last_line = output.substr(output.rfind('\n') + 1);
    if (last_line.size() != 1) return 0;
    return last_line[0] == sent || std::isalnum(static_cast<unsigned char>(last_line[0])) != 0;
}

}  // namespace procpool::worker
