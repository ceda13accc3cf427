#include "base/socket_path.hpp"

#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/environment.hpp"

namespace procpool {

std::string temp_directory() { return variable("TMPDIR").value_or("/tmp"); }

Result<std::string> default_socket_path() {
    if (const auto path = variable("PROCPOOL_SOCKET")) return *path;
    if (const auto runtime = variable("XDG_RUNTIME_DIR")) return *runtime + "/procpool.sock";
    const std::string directory = temp_directory() + "/procpool-" + std::to_string(::geteuid());
    struct stat found {};
    if ((::mkdir(directory.c_str(), 0700) != 0 && errno != EEXIST) ||
        ::lstat(directory.c_str(), &found) != 0) {
        return system_problem("cannot make " + directory);
    }
    if (!S_ISDIR(found.st_mode) || found.st_uid != ::geteuid() || (found.st_mode & 077U) != 0) {
        return Problem{directory +
                       " is not a directory that only you can enter; remove it, or give --socket"};
    }
    return directory + "/procpool.sock";
}

Result<sockaddr_un> unix_address(const std::string& path) {
    sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
    if (path.empty()) return Problem{"the socket path is empty"};
    if (path.size() >= sizeof address.sun_path) {
        return Problem{"the socket path " + path + " is too long: " + std::to_string(path.size()) +
                       " bytes, where " + std::to_string(sizeof address.sun_path - 1) + " fit"};
    }
    path.copy(address.sun_path, path.size());
    return address;
}

}  // namespace procpool
