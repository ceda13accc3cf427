#pragma once

#include <map>
#include <string>

#include "base/fd.hpp"

// The two conventions of systemd that procpool follows. Both do nothing without it.
namespace procpool::supervisor::systemd {

// Listeners, by Address::text.
using Sockets = std::map<std::string, Fd>;

// Those passed by socket activation.
Result<Sockets> take_sockets();

void notify_ready();
void notify_reloading();
void notify_stopping();
// One line, for `systemctl status`.
void notify_status(const std::string& text);

}  // namespace procpool::supervisor::systemd
