#include "io/listener.hpp"

#include <sys/stat.h>

namespace procpool::io {
namespace {

ino_t inode_of(const std::string& path) {
    struct stat found {};
    return ::lstat(path.c_str(), &found) == 0 ? found.st_ino : 0;
}

}  // namespace

Listener::Listener(Loop& loop, std::function<void(Fd)> accepted)
    : accepted_(std::move(accepted)),
      socket_(loop, [this](Readiness) { accept(); }),
      pause_(loop, [this] { socket_.want({.read = true}); }) {}

Listener::~Listener() {
    // Someone may have put a socket of their own there since.
    if (inode_ != 0 && inode_of(path_) == inode_) ::unlink(path_.c_str());
}

Outcome Listener::open(const Address& address, const Access& access) {
    auto listener = listen_on(address, access);
    if (!listener) return listener.problem();
    if (address.family() == AF_UNIX) inode_ = inode_of(path_ = address.text());
    adopt(std::move(*listener));
    return {};
}

void Listener::adopt(Fd listener) {
    socket_.open(std::move(listener));
    socket_.want({.read = true});
}

void Listener::accept() {
    constexpr int most_in_a_turn = 64;
    for (int i = 0; i < most_in_a_turn; ++i) {
        Fd client(::accept4(socket_.fd(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
        if (client) {
            accepted_(std::move(client));
        } else if (errno == EAGAIN) {
            return;
        } else if (errno != ECONNABORTED && errno != EINTR) {
            // Out of descriptors or memory. The client stays in the backlog, so polling would spin.
            socket_.want({});
            return pause_.set_after(50ms);
        }
    }
}

}  // namespace procpool::io
