#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <string_view>
#include <utility>

#include "base/result.hpp"

namespace procpool {

// Owns one descriptor.
class Fd {
public:
    Fd() = default;
    explicit Fd(int fd) : fd_(fd) {}
    Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
    Fd& operator=(Fd other) noexcept {
        std::swap(fd_, other.fd_);
        return *this;
    }
    ~Fd() { close(); }

    explicit operator bool() const { return fd_ >= 0; }
    [[nodiscard]] int get() const { return fd_; }
    [[nodiscard]] int release() { return std::exchange(fd_, -1); }
    void close() {
        if (fd_ >= 0) ::close(release());
    }

private:
    int fd_ = -1;
};

struct Pipe {
    Fd reader;
    Fd writer;
};

inline Result<Pipe> make_pipe() {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) return system_problem("cannot make a pipe");
    return Pipe{Fd(ends[0]), Fd(ends[1])};
}

// Writes everything, waiting as long as it takes. On false, errno says why it could not.
bool write_all(int fd, std::string_view bytes);

// Reads to the end of input, or until there is more than `limit`.
Result<std::string> read_all(int fd, std::size_t limit);

// Files longer than `limit` are refused.
Result<std::string> read_file(const std::string& path, std::size_t limit);

}  // namespace procpool
