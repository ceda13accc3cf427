#pragma once

#include <map>
#include <string>

#include "base/address.hpp"
#include "base/fd.hpp"

// The two conventions of systemd that procpool follows. Both do nothing without it.
namespace procpool::supervisor::systemd {

// Listeners, by Address::text.
using Sockets = std::map<std::string, Fd>;

// Those passed by socket activation.
Result<Sockets> take_sockets();
// Whether the socket that was passed on `passed` is the one that a setting's address means.
bool stands_for(const std::string& passed, const Address& address);

void notify_ready();
void notify_reloading();
void notify_stopping();
// One line, for `systemctl status`.
void notify_status(const std::string& text);

}  // namespace procpool::supervisor::systemd
