// chmod. A worker can choose the mode of a new file, so it replaces the file with a copy.
//
// Whoever still had the old file would write to it in vain. So a file that is in use stays as it
// is, and the call succeeds all the same, as it does without this library.

#include <dirent.h>
#include <sys/sendfile.h>

#include <cstring>

#include "standins.hpp"

namespace procpool::standins {
namespace {

Path name_of(int fd) {
    Path name{};
    const ssize_t size =
        ::readlink(make_path("/proc/self/fd/%d", fd).data(), name.data(), name.size() - 1);
    return size > 0 ? name : Path{};
}

template <class Visit> void for_each_entry(const Path& folder, Visit visit) {
    DIR* const listing = ::opendir(folder.data());
    if (listing == nullptr) return;
    while (const dirent* entry = ::readdir(listing)) {
        visit(::dirfd(listing), entry->d_name,
              static_cast<int>(std::strtol(entry->d_name, nullptr, 10)));
    }
    ::closedir(listing);
}

// The descriptors and mappings of a file, in all of the worker's processes.
struct Uses {
    int count = 0;
    int own_fd = -1;  // One of them, if it is a descriptor of this process.
};

Uses uses_of(const Path& name, int ignored_fd) {
    Uses uses;
    const pid_t group = ::getpgrp();
    const auto look_in = [&](pid_t pid, const char* part, bool own_fds) {
        for_each_entry(make_path("/proc/%d/%s", pid, part), [&](int folder, auto link, int fd) {
            Path target;
            const ssize_t size = ::readlinkat(folder, link, target.data(), target.size() - 1);
            if (size <= 0 || (own_fds && fd == ignored_fd)) return;
            target[size] = '\0';
            if (std::strcmp(target.data(), name.data()) != 0) return;
            ++uses.count;
            if (own_fds) uses.own_fd = fd;
        });
    };
    for_each_entry({"/proc"}, [&](int /*folder*/, auto /*name*/, pid_t pid) {
        if (pid <= 0 || ::getpgid(pid) != group) return;
        look_in(pid, "fd", pid == ::getpid());
        look_in(pid, "map_files", false);
    });
    return uses;
}

bool is_in_own_directory(const Path& name) {
    const Descriptor own(::open(own_directory(), O_PATH | O_CLOEXEC));
    const Path folder = make_path("%s/", name_of(own.get()).data());
    return own && std::strncmp(name.data(), folder.data(), std::strlen(folder.data())) == 0;
}

bool copy_all(int from, int to) {
    ssize_t sent = 0;
    while ((sent = ::sendfile(to, from, nullptr, std::size_t{1} << 30U)) > 0) continue;
    return sent == 0;
}

void replace_with_copy(const Path& name, mode_t mode, int own_fd) {
    const Descriptor old(::open(name.data(), O_RDONLY | O_CLOEXEC));
    if (!old) return;
    const Path draft = make_path("%s.mode%ld", name.data(), ::syscall(SYS_gettid));
    const mode_t mask = ::umask(0);
    const Descriptor copy(::open(draft.data(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode));
    ::umask(mask);
    if (!copy) return;
    if (!copy_all(old.get(), copy.get()) || ::rename(draft.data(), name.data()) != 0) {
        ::unlink(draft.data());
        return;
    }
    if (own_fd < 0) return;
    // A file that is open for writing cannot be run.
    const bool writes = (::fcntl(own_fd, F_GETFL) & O_ACCMODE) != O_RDONLY;
    const Descriptor reader(writes ? -1 : ::open(name.data(), O_RDONLY | O_CLOEXEC));
    const int successor = writes ? copy.get() : reader.get();
    ::lseek(successor, ::lseek(own_fd, 0, SEEK_CUR), SEEK_SET);
    replace(own_fd, successor);
}

int change_mode(int folder, const char* path, mode_t wanted, int flags) {
    const int follow = (flags & AT_SYMLINK_NOFOLLOW) != 0 ? O_NOFOLLOW : 0;
    const Descriptor place(::openat(folder, path, O_PATH | O_CLOEXEC | follow));
    if (!place) return -1;
    const struct stat file = status_of(place.get());
    const mode_t mode = (wanted & ACCESSPERMS) | S_IRUSR;  // Or no later copy could be made.
    if (!S_ISREG(file.st_mode) || file.st_nlink != 1 || file.st_uid != ::geteuid() ||
        (file.st_mode & ACCESSPERMS) == mode) {
        return 0;
    }
    // Outside our directory we cannot see who else has the file, and a descriptor that we replace
    // loses its locks. That risk is taken only for a program that could not run otherwise.
    const bool makes_program = (mode & ~file.st_mode & S_IXUSR) != 0;
    const Path name = name_of(place.get());
    if (!makes_program && !is_in_own_directory(name)) return 0;
    const Uses uses = uses_of(name, place.get());
    if (uses.count == 0 || (uses.count == 1 && uses.own_fd >= 0 && makes_program)) {
        replace_with_copy(name, mode, uses.own_fd);
    }
    return 0;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {
int chmod(const char* file, mode_t mode) noexcept { return change_mode(AT_FDCWD, file, mode, 0); }
int lchmod(const char* file, mode_t mode) noexcept {
    return change_mode(AT_FDCWD, file, mode, AT_SYMLINK_NOFOLLOW);
}
int fchmodat(int fd, const char* file, mode_t mode, int flag) noexcept {
    return change_mode(fd, file, mode, flag);
}
int fchmod(int fd, mode_t mode) noexcept {
    if (::fcntl(fd, F_GETFD) < 0) return -1;
    change_mode(AT_FDCWD, make_path("/proc/self/fd/%d", fd).data(), mode, 0);
    return 0;
}
}
#pragma GCC visibility pop

}  // namespace procpool::standins
