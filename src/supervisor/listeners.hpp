#pragma once

#include <map>
#include <memory>

#include "config/settings.hpp"
#include "io/listener.hpp"
#include "supervisor/systemd.hpp"

namespace procpool::supervisor {

// Every listening socket, by its address: from systemd if it passed one, else bound here.
class Listeners : Pinned {
public:
    using Accepted = std::function<void(Fd)>;

    Listeners(io::Loop& loop, systemd::Sockets inherited,
              const config::SupervisorSettings& settings)
        : loop_(loop),
          inherited_(std::move(inherited)),
          access_{settings.socket_mode, settings.socket_group} {}

    // Does nothing for no address, or one that is open.
    Outcome open(const Address& address, Accepted accepted, std::optional<io::Access> access = {});
    // One from systemd is only set aside, since nothing else could bind its address.
    void close(const std::string& address);
    [[nodiscard]] bool is_open(const std::string& address) const { return open_.contains(address); }

    io::Listener& at(const std::string& address) { return *open_.at(address); }

    // Clients of a socket that nothing accepts on would hang.
    [[nodiscard]] Outcome check_all_taken() const;

private:
    Fd take_inherited(const Address& address);
    // Advice for a port that cannot be bound, if systemd has it under another address.
    [[nodiscard]] std::string about_inherited_port(const Address& address) const;

    io::Loop& loop_;
    systemd::Sockets inherited_;
    io::Access access_;
    std::map<std::string, std::unique_ptr<io::Listener>> open_;
};

}  // namespace procpool::supervisor
