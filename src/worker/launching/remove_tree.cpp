#include "worker/launching/remove_tree.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <memory>
#include <thread>

#include "base/random.hpp"
#include "io/loop.hpp"

namespace procpool::worker {
namespace {

void unlock(int parent, const char* folder) {
    ::fchmodat(parent, folder, 0700, AT_SYMLINK_NOFOLLOW);
}

// Calls `visit` with the folder's descriptor and each name in it, until it is `late`. True if
// it ever returned true.
template <class Visit> bool for_each_name(int parent, const char* folder, Time late, Visit visit) {
    unlock(parent, folder);
    const int fd = ::openat(parent, folder, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    const std::unique_ptr<DIR, int (*)(DIR*)> listing(::fdopendir(fd), ::closedir);
    if (!listing && fd >= 0) ::close(fd);
    bool any = false;
    while (const dirent* entry = listing ? ::readdir(listing.get()) : nullptr) {
        const std::string_view name = entry->d_name;
        if (name != "." && name != "..") any = visit(fd, entry->d_name) || any;
        if (any && io::now() >= late) break;
    }
    return any;
}

bool remove_if_simple(int parent, const char* name) {
    return ::unlinkat(parent, name, 0) == 0 ||
           (errno == EISDIR && ::unlinkat(parent, name, AT_REMOVEDIR) == 0);
}

// Empties a folder of the top one. The folders in it move up to the top, for the next round.
bool flatten(int top, const char* folder, Time late) {
    return for_each_name(top, folder, late, [top](int parent, const char* name) {
        if (remove_if_simple(parent, name)) return true;
        unlock(parent, name);
        return ::renameat(parent, name, top, std::to_string(random_number()).c_str()) == 0;
    });
}

}  // namespace

// Tries again for a while, since a dying process may still be adding files.
bool remove_tree(const std::string& path, Time deadline) {
    const auto remove_one = [deadline](int top, const char* name) {
        return remove_if_simple(top, name) || flatten(top, name, deadline);
    };
    for (int tries = 0; !remove_if_simple(AT_FDCWD, path.c_str()) && errno != ENOENT;) {
        if (for_each_name(AT_FDCWD, path.c_str(), deadline, remove_one)) {
            if (io::now() >= deadline) return false;
        } else {
            if (++tries == 20) break;
            std::this_thread::sleep_for(10ms);
        }
    }
    return true;
}

}  // namespace procpool::worker
