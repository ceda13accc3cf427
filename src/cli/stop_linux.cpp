#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sysexits.h>

#include "base/fd.hpp"
#include "cli/target.hpp"

namespace procpool::cli {
namespace {

// It becomes readable when the supervisor exits. There is none across pid namespaces.
Fd watch_supervisor(const Connection& connection) {
    ucred peer{};
    socklen_t size = sizeof peer;
    ::getsockopt(connection.descriptor(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
    return Fd(static_cast<int>(::syscall(SYS_pidfd_open, peer.pid, 0)));
}

int stop(const Arguments& arguments) {
    Connection connection(admin_socket_of(arguments));
    const Fd supervisor = watch_supervisor(connection);
    order(connection, "STOP");
    // The workers are gone, but their strays, directories and the sockets go only as it exits.
    // The wait is bounded, because under socket activation the peer may be systemd itself.
    pollfd hang_up{.fd = connection.descriptor(), .events = 0, .revents = 0};
    pollfd exit{.fd = supervisor.get(), .events = POLLIN, .revents = 0};
    ::poll(&hang_up, 1, -1);
    if (supervisor) ::poll(&exit, 1, 10'000);
    return EX_OK;
}

}  // namespace

Command stop_command() {
    return {.name = "stop",
            .summary = "Stop the supervisor, and wait until it is gone",
            .options = {socket_option},
            .run = stop};
}

}  // namespace procpool::cli
