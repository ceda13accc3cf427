#pragma once

#include <sys/un.h>

#include <string>

#include "base/result.hpp"

namespace procpool {

// $TMPDIR, or /tmp.
std::string temp_directory();

// $PROCPOOL_SOCKET, else procpool.sock in $XDG_RUNTIME_DIR, else in a private directory that is
// made if need be. Supervisor and client alike refuse one that someone else could have prepared.
Result<std::string> default_socket_path();

inline std::string admin_socket_path(const std::string& socket) { return socket + ".admin"; }

// Refuses a path that the kernel would cut short.
Result<sockaddr_un> unix_address(const std::string& path);

}  // namespace procpool
