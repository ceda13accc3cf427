#pragma once

#include <sys/types.h>

#include <optional>

#include "base/address.hpp"
#include "base/fd.hpp"

namespace procpool::io {

// Who may connect to a Unix socket.
struct Access {
    mode_t mode = 0600;
    std::optional<gid_t> group{};
    std::optional<uid_t> owner{};
};

// A blocking listener. The file of a Unix socket that nobody listens on is taken over.
Result<Fd> listen_on(const Address& address, const Access& access);

// A non-blocking connection, which over TCP may still be under way. If none, errno says why.
Fd connect_to(const Address& address);

// Whether something on this machine listens there. It sees a connection that says nothing.
bool accepts(const Address& address);

}  // namespace procpool::io
