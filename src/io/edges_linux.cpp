#include <sys/epoll.h>

#include <array>
#include <span>

#include "base/invariant.hpp"
#include "io/edges.hpp"

namespace procpool::io {

Edges::Edges(Loop& loop) : poller_(loop, [this](Readiness) { dispatch(); }) {
    poller_.open(Fd(::epoll_create1(EPOLL_CLOEXEC)));
    invariant(static_cast<bool>(poller_), "there is a descriptor for epoll");
    poller_.want({.read = true});
}

void Edges::dispatch() {
    std::array<epoll_event, 256> events;
    const int count = ::epoll_wait(poller_.fd(), events.data(), events.size(), 0);
    for (const epoll_event& event : std::span(events.data(), count > 0 ? count : 0)) {
        const auto found = subscriptions_.find(event.data.u64);
        if (found == subscriptions_.end()) continue;
        const bool hung_up = (event.events & (EPOLLHUP | EPOLLERR)) != 0;
        found->second->callback_({.readable = hung_up || (event.events & EPOLLIN) != 0,
                                  .writable = hung_up || (event.events & EPOLLOUT) != 0,
                                  .input_ended = hung_up || (event.events & EPOLLRDHUP) != 0,
                                  .hung_up = hung_up});
    }
}

bool Edges::Subscription::follow_hang_up(int fd) { return control(EPOLL_CTL_ADD, fd, 0); }

bool Edges::Subscription::follow_input(int fd) {
    return control(EPOLL_CTL_ADD, fd, EPOLLIN | EPOLLRDHUP);
}

bool Edges::Subscription::follow_output_too(int fd) {
    return control(EPOLL_CTL_MOD, fd, EPOLLIN | EPOLLRDHUP | EPOLLOUT);
}

bool Edges::Subscription::control(int operation, int fd, std::uint32_t events) {
    if (!following()) edges_.subscriptions_.emplace(id_ = ++edges_.last_id_, this);
    epoll_event event{.events = events | EPOLLET, .data = {.u64 = id_}};
    return ::epoll_ctl(edges_.poller_.fd(), operation, fd, &event) == 0;
}

}  // namespace procpool::io
