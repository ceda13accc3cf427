#pragma once

#include "io/socket.hpp"
#include "io/watch.hpp"

namespace procpool::io {

// Accepts connections, and looks after its socket file: it makes that again if it is deleted, and
// removes it in the end.
class Listener : Pinned {
public:
    // With no `accepted`, the socket is left blocking, for others to accept on.
    Listener(Loop& loop, std::function<void(Fd)> accepted);
    ~Listener();

    Outcome open(const Address& address, const Access& access);
    // Takes a listener whose file belongs to someone else.
    void adopt(Fd listener);
    // Leaves further clients in the backlog, if the listener was adopted and so will outlive us.
    // True if it was.
    bool leave_to_next_supervisor();
    [[nodiscard]] int fd() const { return socket_.fd(); }
    // Makes the socket again if its file is gone. That is automatic, unless others accept on it.
    void restore_file();
    // Gives up the socket, if it was adopted.
    Fd give_back() { return address_ ? Fd() : socket_.release(); }

private:
    void accept();
    void watch_file();

    Loop& loop_;
    std::function<void(Fd)> accepted_;
    Watch socket_;
    Timer pause_;
    Address address_;
    Access access_;
    std::string path_;  // Absolute, since the working directory may change.
    ino_t inode_ = 0;
    Handle<uv_fs_event_t> file_events_;
    bool watched_ = false;
    Timer restore_;
};

}  // namespace procpool::io
