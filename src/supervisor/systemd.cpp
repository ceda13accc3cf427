#include "supervisor/systemd.hpp"

#include <fmt/format.h>
#include <sys/socket.h>

#include <cstddef>
#include <filesystem>

#include "base/environment.hpp"
#include "base/socket_path.hpp"
#include "base/units.hpp"
#include "io/loop.hpp"

namespace procpool::supervisor::systemd {
namespace {

constexpr int first_socket = 3;

int number_from(const char* name) {
    const auto number = parse_count(variable(name).value_or(""), 0, 1U << 30U);
    return number ? static_cast<int>(*number) : 0;
}

void notify(const std::string& message) {
    const std::string path = variable("NOTIFY_SOCKET").value_or("");
    auto address = unix_address(path);
    if (!address) return;
    if (path[0] == '@') address->sun_path[0] = '\0';
    const Fd socket(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    ::sendto(socket.get(), message.data(), message.size(), MSG_DONTWAIT,
             reinterpret_cast<const sockaddr*>(&*address),
             static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + path.size()));
}

}  // namespace

Result<Sockets> take_sockets() {
    Sockets sockets;
    const int count = number_from("LISTEN_PID") == ::getpid() ? number_from("LISTEN_FDS") : 0;
    for (int fd = first_socket; fd < first_socket + count; ++fd) {
        int listening = 0;
        socklen_t size = sizeof listening;
        ::getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listening, &size);
        const auto address = Address::of_socket(fd);
        if (!address || listening == 0) {
            return Problem{fmt::format("LISTEN_FDS: descriptor {} is not a listening socket", fd)};
        }
        ::fcntl(fd, F_SETFD, FD_CLOEXEC);
        sockets.emplace(address->text(), Fd(fd));
    }
    return sockets;
}

bool stands_for(const std::string& passed, const Address& address) {
    if (!address) return false;
    if (passed == address.text()) return true;
    if (address.family() == AF_UNIX) {
        // Not `equivalent`, which will not compare sockets.
        std::error_code error;
        const auto path = std::filesystem::canonical(passed, error);
        return !error && path == std::filesystem::canonical(address.text(), error);
    }
    // For a bare port systemd binds [::], or 0.0.0.0 on a machine without IPv6. Neither may stand
    // for loopback, which needs no token.
    const auto is_everywhere = [port = address.port()](const std::string& text) {
        return text == "[::]:" + port || text == "0.0.0.0:" + port;
    };
    return is_everywhere(passed) && is_everywhere(address.text());
}

void notify_ready() { notify("READY=1"); }
void notify_reloading() {
    notify(fmt::format("RELOADING=1\nMONOTONIC_USEC={}", io::now().count()));
}
void notify_stopping() { notify("STOPPING=1"); }
void notify_status(const std::string& text) { notify("STATUS=" + text.substr(0, 2048)); }

}  // namespace procpool::supervisor::systemd
