#include "io/socket.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/stat.h>

#include "io/watch.hpp"

namespace procpool::io {
namespace {

void switch_on(int fd, int level, int option) {
    const int on = 1;
    ::setsockopt(fd, level, option, &on, sizeof on);
}

// Not libuv's bind, which cuts long paths short and misreports a missing directory.
Outcome bind_path(int fd, const Address& address, const Access& access) {
    const char* path = address.text().c_str();
    struct stat found {};
    if (::lstat(path, &found) == 0) {
        if (!S_ISSOCK(found.st_mode)) return Problem{"a file that is not a socket is in the way"};
        if (connect_to(address) || errno != ECONNREFUSED) return Problem{"it is already in use"};
        ::unlink(path);
    }
    // The file takes the socket's mode less the umask, so it is never more open than was asked.
    ::fchmod(fd, access.mode);
    if (::bind(fd, address.data(), address.size()) != 0) return system_problem("bind");
    if (::lchown(path, access.owner.value_or(-1), access.group.value_or(-1)) != 0 ||
        ::chmod(path, access.mode) != 0) {
        const Problem problem = system_problem("setting its group and mode");
        ::unlink(path);
        return problem;
    }
    return {};
}

Outcome bind_port(int fd, const Address& address) {
    switch_on(fd, SOL_SOCKET, SO_REUSEADDR);
    switch_on(fd, IPPROTO_TCP, TCP_NODELAY);  // Accepted connections inherit it.
    if (::bind(fd, address.data(), address.size()) != 0) return system_problem("bind");
    return {};
}

}  // namespace

Result<Fd> listen_on(const Address& address, const Access& access) {
    const std::string failure = "cannot listen on " + address.text();
    Fd listener(::socket(address.family(), SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (!listener) return system_problem(failure);
    const auto bound = address.family() == AF_UNIX ? bind_path(listener.get(), address, access)
                                                   : bind_port(listener.get(), address);
    if (!bound) return bound.problem().within(failure);
    if (::listen(listener.get(), SOMAXCONN) != 0) return system_problem(failure);
    return listener;
}

Fd connect_to(const Address& address) {
    Fd socket(::socket(address.family(), SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (!socket) return {};
    if (address.family() != AF_UNIX) switch_on(socket.get(), IPPROTO_TCP, TCP_NODELAY);
    if (::connect(socket.get(), address.data(), address.size()) == 0 || errno == EINPROGRESS) {
        return socket;
    }
    const int error = errno;
    socket.close();
    errno = error;
    return {};
}

bool accepts(const Address& address) {
    // On loopback, a connection is made or refused before connect returns.
    const Fd trial = connect_to(address);
    return trial && (poll_now(trial.get(), POLLOUT) & (POLLOUT | POLLERR)) == POLLOUT;
}

}  // namespace procpool::io
