#pragma once

#include "config/settings.hpp"
#include "io/listener.hpp"
#include "server/systemd.hpp"

namespace procpool::server {

// Where listening sockets come from: systemd if it passed one for the address, else our own bind.
class Listeners {
public:
    Listeners(systemd::Sockets inherited, const config::SupervisorSettings& settings)
        : inherited_(std::move(inherited)), access_{settings.socket_mode, settings.socket_group} {}

    Outcome open(io::Listener& listener, const Address& address) {
        return open(listener, address, access_);
    }
    Outcome open(io::Listener& listener, const Address& address, const io::Access& access) {
        auto passed = inherited_.extract(address.text());
        if (!passed) return listener.open(address, access);
        listener.adopt(std::move(passed.mapped()));
        return {};
    }

    // Clients of a socket that nothing accepts on would hang.
    [[nodiscard]] Outcome check_all_taken() const {
        if (inherited_.empty()) return {};
        return Problem{"systemd passed a socket on " + inherited_.begin()->first +
                       ", which is not the --socket, a --gateway or --metrics-listen"};
    }

private:
    systemd::Sockets inherited_;
    io::Access access_;
};

}  // namespace procpool::server
