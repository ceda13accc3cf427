#include "procpool/connection.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <array>

#include "base/byte_queue.hpp"
#include "base/fd.hpp"
#include "base/socket_path.hpp"
#include "procpool/error.hpp"
#include "protocol/reply_reader.hpp"
#include "protocol/resp_writer.hpp"

namespace procpool {

struct Connection::State {
    Fd socket;
    ByteQueue output;
    ByteQueue input;

    [[noreturn]] void give_up(const std::string& why) {
        // What is left in the stream could be taken for the reply to a later command.
        ::shutdown(socket.get(), SHUT_RDWR);
        input.clear();
        throw Error(Code::disconnected, why + "; the request may have run");
    }

    std::optional<Value> parse() {
        std::string_view rest = input.view();
        auto reply = protocol::read_reply(rest);
        if (!reply) give_up(reply.problem().message);
        input.consume(input.size() - rest.size());
        return std::move(*reply);
    }

    // False if nothing had come.
    bool read() {
        std::array<char, 65536> chunk;
        const ssize_t count = ::recv(socket.get(), chunk.data(), chunk.size(), MSG_DONTWAIT);
        if (count < 0 && (errno == EAGAIN || errno == EINTR)) return false;
        if (count <= 0) give_up("the connection closed before the reply");
        input.append({chunk.data(), static_cast<std::size_t>(count)});
        return true;
    }
};

Connection::Connection() : state_(std::make_unique<State>()) {}

Connection Connection::adopt(int descriptor) {
    Connection connection;
    connection.state_->socket = Fd(descriptor);
    return connection;
}

Connection::Connection(const std::string& socket) : Connection() {
    const auto address = unix_address(socket);
    if (!address) throw Error(Code::no_supervisor, address.problem().message);
    state_->socket = Fd(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const auto* target = reinterpret_cast<const sockaddr*>(&*address);
    while (!state_->socket || ::connect(descriptor(), target, sizeof *address) != 0) {
        if (errno == EINTR) continue;
        const bool absent = errno == ENOENT || errno == ECONNREFUSED;
        throw Error(Code::no_supervisor, system_problem("cannot connect to " + socket).message +
                                             (absent ? "; is `procpool serve` running?" : ""));
    }
}

Connection::Connection(Connection&& other) noexcept = default;
Connection& Connection::operator=(Connection&& other) noexcept = default;
Connection::~Connection() = default;

int Connection::descriptor() const { return state_->socket.get(); }

void Connection::queue(std::span<const std::string_view> command) {
    protocol::Writer writer(state_->output.back());
    writer.array(command.size());
    for (const std::string_view word : command) writer.text(word);
}

bool Connection::flush() {
    ByteQueue& output = state_->output;
    while (!output.empty()) {
        const ssize_t count =
            ::send(descriptor(), output.view().data(), output.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
        if (count < 0 && (errno == EAGAIN || errno == EINTR)) return false;
        // Reading reports a closed connection, after the error that may say why it was closed.
        if (count < 0) ::shutdown(descriptor(), SHUT_RDWR);
        output.consume(count < 0 ? output.size() : static_cast<std::size_t>(count));
    }
    return true;
}

std::optional<Value> Connection::try_receive() {
    do {
        if (auto reply = state_->parse()) return reply;
    } while (state_->read());
    return std::nullopt;
}

Value Connection::receive() {
    while (true) {
        const short events = flush() ? POLLIN : POLLIN | POLLOUT;
        if (auto reply = state_->parse()) return std::move(*reply);
        pollfd wanted{.fd = descriptor(), .events = events, .revents = 0};
        ::poll(&wanted, 1, -1);
        state_->read();
    }
}

}  // namespace procpool
