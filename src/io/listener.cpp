#include "io/listener.hpp"

#include <sys/stat.h>

#include <filesystem>

namespace procpool::io {
namespace {

ino_t inode_of(const std::string& path) {
    struct stat found {};
    return ::lstat(path.c_str(), &found) == 0 ? found.st_ino : 0;
}

}  // namespace

Listener::Listener(Loop& loop, std::function<void(Fd)> accepted)
    : loop_(loop),
      accepted_(std::move(accepted)),
      socket_(loop, [this](Readiness) { accept(); }),
      pause_(loop, [this] { socket_.want({.read = true}); }),
      restore_(loop, [this] { restore_file(); }) {}

Listener::~Listener() {
    // Someone may have put a socket of their own there since.
    if (inode_ != 0 && inode_of(path_) == inode_) ::unlink(path_.c_str());
}

Outcome Listener::open(const Address& address, const Access& access) {
    auto listener = listen_on(address, access);
    if (!listener) return listener.problem();
    adopt(std::move(*listener));
    address_ = address;
    access_ = access;
    if (address.family() != AF_UNIX) return {};
    std::error_code error;
    path_ = std::filesystem::absolute(address.text(), error);
    watch_file();
    return {};
}

void Listener::watch_file() {
    inode_ = inode_of(path_);
    if (!accepted_) return;
    file_events_.open(this, uv_fs_event_init, loop_.raw());
    // Not at once: whoever is deleting its directory would find that not empty.
    const uv_fs_event_cb changed = [](uv_fs_event_t* handle, const char*, int, int) noexcept {
        owner_of<Listener>(handle).restore_.set_after(200ms);
    };
    // A user has only so many watches. Without one, it is looked at now and then.
    watched_ = uv_fs_event_start(file_events_.get(), changed, path_.c_str(), 0) == 0;
    if (!watched_) restore_.set_after(5s);
}

void Listener::restore_file() {
    const ino_t found = inode_of(path_);
    if (found == inode_) {
        return restore_.set_after(watched_ || !accepted_ || path_.empty() ? forever : 5s);
    }
    const auto by_path = Address::from_path(path_);
    // A file of someone else's is left alone.
    auto listener = found == 0 ? listen_on(by_path ? *by_path : address_, access_) : Problem{};
    if (!listener) return restore_.set_after(accepted_ ? 1s : forever);
    if (accepted_) accept();
    socket_.close();
    adopt(std::move(*listener));
    watch_file();
}

void Listener::adopt(Fd listener) {
    socket_.open(std::move(listener));
    if (accepted_) return socket_.want({.read = true});
    ::fcntl(fd(), F_SETFL, ::fcntl(fd(), F_GETFL) & ~O_NONBLOCK);
}

bool Listener::leave_to_next_supervisor() {
    if (address_) return false;
    pause_.cancel();
    socket_.want({});
    return true;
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
