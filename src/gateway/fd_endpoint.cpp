#include "gateway/fd_endpoint.hpp"

#include <sys/socket.h>

namespace procpool::gateway {

bool FdEndpoint::open(worker::Streams streams) {
    streams_ = std::move(streams);
    kind_ = streams_.input ? Kind::pipes : Kind::socket;
    follows_writes_ = false;
    return edges_.follow_input(streams_.output.get()) &&
           (!streams_.input || edges_.follow_hang_up(streams_.input.get()));
}

io::Transfer FdEndpoint::read(std::span<char> buffer) {
    return io::Transfer::from(::read(streams_.output.get(), buffer.data(), buffer.size()));
}

io::Transfer FdEndpoint::write(std::string_view bytes) {
    const int fd = (kind_ == Kind::socket ? streams_.output : streams_.input).get();
    const io::Transfer written = io::write_some(fd, bytes);
    if (written.count < bytes.size() && !written.ended && !std::exchange(follows_writes_, true)) {
        edges_.follow_output_too(fd);
    }
    return written;
}

void FdEndpoint::end_writing() {
    if (kind_ == Kind::pipes) return streams_.input.close();
    ::shutdown(streams_.output.get(), SHUT_WR);
}

bool FdEndpoint::is_quiet() const {
    char byte = 0;
    const auto seen = io::Transfer::from(::recv(streams_.output.get(), &byte, 1, MSG_PEEK));
    return seen.count == 0 && !seen.ended;
}

void FdEndpoint::shut() { ::shutdown(streams_.output.get(), SHUT_RDWR); }

}  // namespace procpool::gateway
