#pragma once

#include <sys/types.h>

#include "base/fd.hpp"
#include "base/pinned.hpp"
#include "config/settings.hpp"
#include "procpool/connection.hpp"

namespace procpool::cli {

// A supervisor in a child process, with one client and no socket file. It stops when that
// connection closes, so also when this process is killed. Ctrl-C does not reach it.
class PrivateSupervisor : Pinned {
public:
    // `errors` takes the place of its stderr.
    explicit PrivateSupervisor(const config::Settings& settings, Fd errors = {});
    // Waits for it to stop. The connection must have been closed.
    ~PrivateSupervisor();

    Connection take_connection() { return Connection::adopt(client_.release()); }
    // Ends it without the time that workers get to exit.
    void kill_workers() const;

private:
    Fd client_;
    pid_t pid_ = 0;
};

}  // namespace procpool::cli
