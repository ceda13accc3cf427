#include "base/fd.hpp"

#include <poll.h>

namespace procpool {
namespace {

// Whether a failed call is worth repeating. Another process may have made `fd` non-blocking.
bool ready_again(int fd, short events) {
    if (errno != EAGAIN) return errno == EINTR;
    pollfd wanted{.fd = fd, .events = events, .revents = 0};
    ::poll(&wanted, 1, -1);
    return true;
}

}  // namespace

bool write_all(int fd, std::string_view bytes) {
    while (!bytes.empty()) {
        const ssize_t count = ::write(fd, bytes.data(), bytes.size());
        if (count < 0 && !ready_again(fd, POLLOUT)) return false;
        if (count > 0) bytes.remove_prefix(static_cast<std::size_t>(count));
    }
    return true;
}

Result<std::string> read_all(int fd, std::size_t limit) {
    std::string bytes;
    std::array<char, 16384> chunk;
    while (bytes.size() <= limit) {
        const ssize_t count = ::read(fd, chunk.data(), chunk.size());
        if (count == 0) break;
        if (count < 0 && !ready_again(fd, POLLIN)) return system_problem("cannot read");
        if (count > 0) bytes.append(chunk.data(), static_cast<std::size_t>(count));
    }
    return bytes;
}

Result<std::string> read_file(const std::string& path, std::size_t limit) {
    const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (!file) return system_problem("cannot open " + path);
    auto bytes = read_all(file.get(), limit);
    if (!bytes) return bytes.problem().within(path);
    if (bytes->size() > limit) {
        return Problem{path + " is longer than " + std::to_string(limit) + " bytes"};
    }
    return bytes;
}

}  // namespace procpool
