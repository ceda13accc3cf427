#pragma once

#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <span>
#include <string_view>

namespace procpool::io {

// What one read or write on a non-blocking descriptor came to. They go by `syscall`, since in a
// program with threads, `read` and `write` spend a fiftieth of a call on being cancellable.
struct Transfer {
    std::size_t count = 0;
    bool ended = false;  // No more will ever pass.
    int error = 0;       // Why, unless it was a plain end of input.

    static Transfer from(ssize_t result) {
        if (result > 0) return {.count = static_cast<std::size_t>(result)};
        if (result < 0 && (errno == EAGAIN || errno == EINTR)) return {};
        return {.ended = true, .error = result == 0 ? 0 : errno};
    }
};

// The result of one read, with its bytes. It is meant for the stack.
class Chunk : public Transfer {
public:
    static constexpr std::size_t capacity = 65536;

    explicit Chunk(int fd, std::size_t most = capacity) {
        Transfer::operator=(from(::syscall(SYS_read, fd, data_.data(), most)));
    }
    [[nodiscard]] std::string_view bytes() const { return {data_.data(), count}; }

private:
    std::array<char, capacity> data_;
};

// For a socket that is about to be closed. With input unread, the close would reset the connection,
// and the peer could lose what was last written to it.
inline void discard_input(int fd) { static_cast<void>(Chunk(fd)); }

inline Transfer write_some(int fd, std::string_view bytes) {
    return bytes.empty() ? Transfer{}
                         : Transfer::from(::syscall(SYS_write, fd, bytes.data(), bytes.size()));
}

constexpr std::size_t most_pieces = 256;

// The same for up to `most_pieces` pieces, one after another.
inline Transfer write_some(int fd, std::span<const std::string_view> pieces) {
    if (pieces.size() <= 1) return write_some(fd, pieces.empty() ? std::string_view() : pieces[0]);
    std::array<iovec, most_pieces> vectors;
    for (std::size_t i = 0; i < pieces.size(); ++i) {
        vectors.at(i) = {const_cast<char*>(pieces[i].data()), pieces[i].size()};
    }
    return Transfer::from(::writev(fd, vectors.data(), static_cast<int>(pieces.size())));
}

}  // namespace procpool::io
