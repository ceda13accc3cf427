#include "supervisor/socket_lock.hpp"

#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <filesystem>
#include <thread>

#include "base/text.hpp"
#include "base/time.hpp"

namespace procpool::supervisor {

SocketLock::~SocketLock() {
    if (file_ && is_at_path(file_)) ::unlink(path_.c_str());
}

Outcome SocketLock::acquire(const std::string& socket) {
    std::error_code error;
    path_ = std::filesystem::absolute(socket + ".lock", error);  // A reload may change directory.
    std::string holder;
    // For half a second, since a supervisor that was just killed may not have finished dying.
    for (int tries = 0; tries < 50; ++tries) {
        Fd file(::open(path_.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
        if (!file) return system_problem("cannot listen on " + socket);
        // The last holder may have removed the file between our open and our lock.
        if (::flock(file.get(), LOCK_EX | LOCK_NB) == 0 && is_at_path(file)) {
            // Its lock can go an instant before its sockets do.
            if (::lseek(file.get(), 0, SEEK_END) > 0) std::this_thread::sleep_for(20ms);
            file_ = std::move(file);
            ::lseek(file_.get(), 0, SEEK_SET);
            // The pid is a courtesy, so a full disk does not keep the supervisor from starting.
            if (::ftruncate(file_.get(), 0) == 0) {
                write_all(file_.get(), fmt::format("{}\n", getpid()));
            }
            return {};
        }
        if (const auto text = read_all(file.get(), 32)) holder = printable(chomp(*text));
        std::this_thread::sleep_for(10ms);
    }
    return Problem{
        fmt::format("{} is in use by the supervisor with pid {}; stop it, or give "
                    "another --socket",
                    socket, holder)};
}

bool SocketLock::is_at_path(const Fd& file) const {
    struct stat open {};
    struct stat named {};
    return ::fstat(file.get(), &open) == 0 && ::lstat(path_.c_str(), &named) == 0 &&
           open.st_dev == named.st_dev && open.st_ino == named.st_ino;
}

}  // namespace procpool::supervisor
