#pragma once

#include <unistd.h>

#include <array>
#include <cerrno>
#include <string_view>

namespace procpool::io {

// What one read or write on a non-blocking descriptor came to.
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

    explicit Chunk(int fd) { Transfer::operator=(from(::read(fd, data_.data(), capacity))); }
    [[nodiscard]] std::string_view bytes() const { return {data_.data(), count}; }

private:
    std::array<char, capacity> data_;
};

inline Transfer write_some(int fd, std::string_view bytes) {
    return bytes.empty() ? Transfer{} : Transfer::from(::write(fd, bytes.data(), bytes.size()));
}

}  // namespace procpool::io
