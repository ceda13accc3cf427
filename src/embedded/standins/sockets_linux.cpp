// Unix stream sockets between the processes of one worker, made of socket pairs.
//
// A listener is one end of a pair. The process that bound it keeps the other end, the entrance, and
// the file at the address says where that is. A client makes a new pair, keeps one end, and sends
// the other through the entrance for `accept` to receive.

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstring>

#include "standins.hpp"

namespace procpool::standins {
namespace {

// The signal of F_SETSIG marks a socket as ours, since it lasts through an exec.
constexpr int mark = 52;

bool is_ours(int fd) {
    const int error = errno;
    const bool marked = ::fcntl(fd, F_GETSIG) == mark;
    errno = error;
    return marked;
}

// Makes `fd` one end of a new pair, and returns the other.
int pair_with(int fd) {
    std::array<int, 2> ends{};
    if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return -1;
    const Descriptor near(ends[0]);
    ::fcntl(near.get(), F_SETSIG, mark);
    replace(fd, near.get());
    return ends[1];
}

// What the file at an address holds.
struct Entrance {
    pid_t pid = 0;
    int fd = -1;
    ino_t inode = 0;  // The descriptor may have been closed, and its number used again.

    [[nodiscard]] bool is(int candidate) const {
        return inode != 0 && status_of(candidate).st_ino == inode;
    }
};

struct Listener {
    std::atomic<ino_t> inode = 0;  // 0 while this place is free.
    Entrance entrance;
    sockaddr_un address{};
};
constinit std::array<Listener, 64> listeners;

// We do not hear of a close, so each bind looks for listeners that have gone.
void forget_closed_listeners() {
    for (Listener& listener : listeners) {
        ino_t inode = listener.inode;
        const Entrance entrance = listener.entrance;
        if (inode == 0 || entrance.inode == 0) continue;
        pollfd state{entrance.fd, 0, 0};
        const bool held = entrance.is(entrance.fd);
        if (held && ::poll(&state, 1, 0) <= 0) continue;
        if (!listener.inode.compare_exchange_strong(inode, ~ino_t{0})) continue;
        if (held) ::close(entrance.fd);
        listener.entrance = {};
        listener.inode = 0;
    }
}

Listener* claim_listener() {
    forget_closed_listeners();
    for (Listener& listener : listeners) {
        if (ino_t none = 0; listener.inode.compare_exchange_strong(none, ~ino_t{0}))
            return &listener;
    }
    return nullptr;
}

// Its path is empty if the name is abstract.
sockaddr_un unix_address(const sockaddr* given, socklen_t size) {
    sockaddr_un address{};
    if (given != nullptr)
        std::memcpy(&address, given, std::min<std::size_t>(size, sizeof address - 1));
    return address;
}

int bind_to(int fd, const sockaddr_un& address) {
    const char* path = address.sun_path;
    if (*path == '\0') return fail(EACCES);
    const Descriptor file(::open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    if (!file) return fail(errno == EEXIST ? EADDRINUSE : errno);
    Listener* listener = claim_listener();
    const int far = listener == nullptr ? -1 : pair_with(fd);
    const Entrance entrance{::getpid(), far, status_of(far).st_ino};
    if (far < 0 || ::write(file.get(), &entrance, sizeof entrance) <= 0) {
        if (far >= 0) ::close(far);
        if (listener != nullptr) listener->inode = 0;
        ::unlink(path);
        return fail(ENOBUFS);
    }
    listener->address = address;
    listener->entrance = entrance;
    listener->inode = status_of(fd).st_ino;
    trust_own_worker();
    return 0;
}

// One byte, with one descriptor.
struct Parcel {
    char byte = 0;
    iovec body{&byte, 1};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
    msghdr message{nullptr, 0, &body, 1, control.data(), control.size(), 0};
};

bool send_descriptor(int through, int fd) {
    Parcel parcel;
    cmsghdr* header = CMSG_FIRSTHDR(&parcel.message);
    header->cmsg_len = CMSG_LEN(sizeof fd);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(header), &fd, sizeof fd);
    return ::sendmsg(through, &parcel.message, MSG_NOSIGNAL) > 0;
}

// The process that bound the address has the entrance, and so do its forks. Any other takes a copy,
// which Landlock allows only within the worker.
int open_entrance(const Entrance& entrance) {
    if (entrance.is(entrance.fd)) return ::fcntl(entrance.fd, F_DUPFD_CLOEXEC, 0);
    const Descriptor process(::syscall(SYS_pidfd_open, entrance.pid, 0U));
    return process ? static_cast<int>(::syscall(SYS_pidfd_getfd, process.get(), entrance.fd, 0U))
                   : -1;
}

int connect_to(int fd, const sockaddr_un& address) {
    const char* path = address.sun_path;
    if (*path == '\0') return fail(EACCES);
    const Descriptor file(::open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC));
    if (!file) return fail(errno == ENXIO ? EACCES : errno);  // That is a real socket.
    Entrance entrance;
    if (::read(file.get(), &entrance, sizeof entrance) != sizeof entrance)
        return fail(ECONNREFUSED);
    const Descriptor way_in(open_entrance(entrance));
    if (!way_in && errno == EPERM) return fail(EACCES);
    if (!entrance.is(way_in.get())) return fail(ECONNREFUSED);
    const Descriptor far(pair_with(fd));
    if (!far) return -1;
    return send_descriptor(way_in.get(), far.get()) ? 0
                                                    : fail(errno == EPIPE ? ECONNREFUSED : errno);
}

// `result` is that of the real accept, which fails on a pair.
int accept_from(int listener, int result, sockaddr* address, socklen_t* size, int flags) {
    if (result >= 0 || errno != EINVAL || !is_ours(listener)) return result;
    Parcel parcel;
    const ssize_t received =
        ::recvmsg(listener, &parcel.message, (flags & SOCK_CLOEXEC) != 0 ? MSG_CMSG_CLOEXEC : 0);
    if (received < 0) return -1;
    const cmsghdr* header = CMSG_FIRSTHDR(&parcel.message);
    if (header == nullptr) return fail(received == 0 ? ECONNABORTED : EMFILE);
    int fd = -1;
    std::memcpy(&fd, CMSG_DATA(header), sizeof fd);
    if ((flags & SOCK_NONBLOCK) != 0) ::fcntl(fd, F_SETFL, O_NONBLOCK);
    if (address != nullptr) ::getpeername(fd, address, size);
    return fd;
}

void tell_address(int fd, sockaddr* address, socklen_t room, socklen_t* size) {
    const ino_t inode = status_of(fd).st_ino;
    for (const Listener& listener : listeners) {
        if (listener.inode != inode) continue;
        *size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) +
                                       std::strlen(listener.address.sun_path) + 1);
        std::memcpy(address, &listener.address, std::min(room, *size));
    }
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {
int socket(int domain, int type, int protocol) noexcept {
    const int real = PROCPOOL_NEXT(socket)(domain, type, protocol);
    const bool is_stream = (type & ~(SOCK_CLOEXEC | SOCK_NONBLOCK)) == SOCK_STREAM;
    if (real >= 0 || errno != EACCES || domain != AF_UNIX || !is_stream) return real;
    std::array<int, 2> ends{};
    if (::socketpair(domain, type, protocol, ends.data()) != 0) return -1;
    ::close(ends[1]);
    ::fcntl(ends[0], F_SETSIG, mark);
    return ends[0];
}
int bind(int fd, const sockaddr* addr, socklen_t len) noexcept {
    return is_ours(fd) ? bind_to(fd, unix_address(addr, len)) : PROCPOOL_NEXT(bind)(fd, addr, len);
}
int listen(int fd, int n) noexcept { return is_ours(fd) ? 0 : PROCPOOL_NEXT(listen)(fd, n); }
int connect(int fd, const sockaddr* addr, socklen_t len) {
    return is_ours(fd) ? connect_to(fd, unix_address(addr, len))
                       : PROCPOOL_NEXT(connect)(fd, addr, len);
}
int accept(int fd, sockaddr* addr, socklen_t* addr_len) {
    return accept_from(fd, PROCPOOL_NEXT(accept)(fd, addr, addr_len), addr, addr_len, 0);
}
int accept4(int fd, sockaddr* addr, socklen_t* addr_len, int flags) {
    return accept_from(fd, PROCPOOL_NEXT(accept4)(fd, addr, addr_len, flags), addr, addr_len,
                       flags);
}
int getsockname(int fd, sockaddr* addr, socklen_t* len) noexcept {
    const socklen_t room = *len;
    const int result = PROCPOOL_NEXT(getsockname)(fd, addr, len);
    if (result == 0 && *len == sizeof(sa_family_t)) tell_address(fd, addr, room, len);
    return result;
}
}
#pragma GCC visibility pop

}  // namespace procpool::standins
