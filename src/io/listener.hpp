#pragma once

#include "io/socket.hpp"
#include "io/watch.hpp"

namespace procpool::io {

// Accepts connections, and removes its socket file when it is destroyed.
class Listener : Pinned {
public:
    Listener(Loop& loop, std::function<void(Fd)> accepted);
    ~Listener();

    Outcome open(const Address& address, const Access& access);
    // Takes a listener whose file belongs to someone else.
    void adopt(Fd listener);

private:
    void accept();

    std::function<void(Fd)> accepted_;
    Watch socket_;
    Timer pause_;
    std::string path_;
    ino_t inode_ = 0;
};

}  // namespace procpool::io
