#pragma once

#include <string>

#include "base/fd.hpp"
#include "base/pinned.hpp"

namespace procpool::supervisor {

// PATH.lock, which holds the supervisor's pid. It keeps a second supervisor off the socket even if
// the socket's file has been deleted.
class SocketLock : Pinned {
public:
    ~SocketLock();
    Outcome acquire(const std::string& socket);

private:
    [[nodiscard]] bool is_at_path(const Fd& file) const;

    std::string path_;
    Fd file_;
};

}  // namespace procpool::supervisor
