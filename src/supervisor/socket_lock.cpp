#include "supervisor/socket_lock.hpp"

#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <filesystem>
#include <thread>

#include "base/locking.hpp"
#include "base/text.hpp"
#include "base/time.hpp"

namespace procpool::supervisor {

SocketLock::~SocketLock() {
    if (file_ && is_at_path(file_)) ::unlink(path_.c_str());
}

Outcome SocketLock::acquire(const std::string& socket) {
    std::error_code error;
    path_ = std::filesystem::absolute(socket + ".lock", error);  // A reload may change directory.
    Fd file;
    const bool decided = outwait_dying_holder([&] {
        file = Fd(::open(path_.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
        // The last holder may have removed the file between our open and our lock.
        return !file || (::flock(file.get(), LOCK_EX | LOCK_NB) == 0 && is_at_path(file));
    });
    if (!file) return system_problem("cannot listen on " + socket);
    if (!decided) {
        const auto holder = read_all(file.get(), 32);
        return Problem{fmt::format(
            "{} is in use by the supervisor with pid {}; stop it, or give another --socket", socket,
            holder ? printable(chomp(*holder)) : "")};
    }
    // A killed supervisor's lock can go an instant before its sockets do.
    if (::lseek(file.get(), 0, SEEK_END) > 0) std::this_thread::sleep_for(20ms);
    file_ = std::move(file);
    ::lseek(file_.get(), 0, SEEK_SET);
    // The pid is a courtesy, so a full disk does not keep the supervisor from starting.
    if (::ftruncate(file_.get(), 0) == 0) write_all(file_.get(), fmt::format("{}\n", getpid()));
    return {};
}

bool SocketLock::is_at_path(const Fd& file) const {
    struct stat open {};
    struct stat named {};
    return ::fstat(file.get(), &open) == 0 && ::lstat(path_.c_str(), &named) == 0 &&
           open.st_dev == named.st_dev && open.st_ino == named.st_ino;
}

}  // namespace procpool::supervisor
