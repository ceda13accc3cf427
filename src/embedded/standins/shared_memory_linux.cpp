// Named semaphores and shared memory. The C library keeps them in /dev/shm, which the whole machine
// shares. Unless the worker may write there, these keep them in its own directory.

#include <semaphore.h>
#include <sys/mman.h>
#include <sys/statvfs.h>

#include <atomic>
#include <cstdarg>
#include <cstring>

#include "standins.hpp"

namespace procpool::standins {
namespace {

constexpr const char* shared_folder = "/dev/shm";

bool may_share() {
    static std::atomic<int> known = -1;
    if (known < 0) {
        const Descriptor trial(::open(shared_folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
        if (!trial && (errno == EMFILE || errno == ENFILE)) return false;
        known = trial ? 1 : 0;
    }
    return known == 1;
}

Path path_of(const char* kind, const char* name) {
    return make_path("%s/.%s.%s", own_directory(), kind, name + std::strspn(name, "/"));
}

// It gets its name only once it has its value, since another process may open it at any moment.
bool create_semaphore(const Path& path, mode_t mode, unsigned value) {
    sem_t semaphore{};
    if (PROCPOOL_NEXT(sem_init)(&semaphore, 1, value) != 0) return false;
    const Path draft = make_path("%s/.new-sem.%ld", own_directory(), ::syscall(SYS_gettid));
    const Descriptor file(::open(draft.data(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, mode));
    const bool made = file && ::write(file.get(), &semaphore, sizeof semaphore) > 0 &&
                      ::link(draft.data(), path.data()) == 0;
    const int error = errno;
    ::unlink(draft.data());
    errno = error;
    return made;
}

sem_t* open_semaphore(const char* name, int flags, mode_t mode, unsigned value) {
    const Path path = path_of("sem", name);
    if ((flags & O_CREAT) != 0 && !create_semaphore(path, mode, value) &&
        (errno != EEXIST || (flags & O_EXCL) != 0)) {
        return SEM_FAILED;
    }
    const Descriptor file(::open(path.data(), O_RDWR | O_CLOEXEC));
    if (!file) return SEM_FAILED;
    void* memory =
        ::mmap(nullptr, sizeof(sem_t), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
    return memory == MAP_FAILED ? SEM_FAILED : static_cast<sem_t*>(memory);
}

// Python and joblib make files in /dev/shm if it has room, and otherwise in TMPDIR.
template <class Space> int leave_no_room(int result, const char* path, Space* space) {
    if (result == 0 && std::strcmp(path, shared_folder) == 0 && !may_share()) space->f_bavail = 0;
    return result;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {
sem_t* sem_open(const char* name, int oflag, ...) noexcept {
    mode_t mode = 0;
    unsigned value = 0;
    if ((oflag & O_CREAT) != 0) {
        va_list rest;
        va_start(rest, oflag);
        mode = va_arg(rest, mode_t);
        value = va_arg(rest, unsigned);
        va_end(rest);
    }
    return may_share() ? PROCPOOL_NEXT(sem_open)(name, oflag, mode, value)
                       : open_semaphore(name, oflag, mode, value);
}
int sem_close(sem_t* sem) noexcept {
    return may_share() ? PROCPOOL_NEXT(sem_close)(sem) : ::munmap(sem, sizeof(sem_t));
}
int sem_unlink(const char* name) noexcept {
    return may_share() ? PROCPOOL_NEXT(sem_unlink)(name) : ::unlink(path_of("sem", name).data());
}
int shm_open(const char* name, int oflag, mode_t mode) {
    return may_share() ? PROCPOOL_NEXT(shm_open)(name, oflag, mode)
                       : ::open(path_of("shm", name).data(), oflag | O_CLOEXEC, mode);
}
int shm_unlink(const char* name) {
    return may_share() ? PROCPOOL_NEXT(shm_unlink)(name) : ::unlink(path_of("shm", name).data());
}
int statvfs(const char* file, struct statvfs* buf) noexcept {
    return leave_no_room(PROCPOOL_NEXT(statvfs)(file, buf), file, buf);
}
int statvfs64(const char* file, struct statvfs64* buf) noexcept {
    return leave_no_room(PROCPOOL_NEXT(statvfs64)(file, buf), file, buf);
}
}
#pragma GCC visibility pop

}  // namespace procpool::standins
