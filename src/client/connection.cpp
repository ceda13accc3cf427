#include "procpool/connection.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <array>

#include "base/byte_queue.hpp"
#include "base/fd.hpp"
#include "base/socket_path.hpp"
#include "client/explain_connect.hpp"
#include "client/interruption.hpp"
#include "procpool/error.hpp"
#include "protocol/reply_reader.hpp"
#include "protocol/resp_writer.hpp"

namespace procpool {

struct Connection::State {
    Fd socket;
    ByteQueue output;
    ByteQueue input;
    bool dropped = false;
    bool explain_is_unanswered = false;

    State() = default;
    State(const State&) = delete;
    State& operator=(const State&) = delete;
    ~State() {
        const client::Uncancellable in_destructor;
        socket.close();
    }

    // What is left in the stream could be taken for the reply to a later command, and it can still
    // be read after a shutdown.
    void drop() noexcept {
        ::shutdown(socket.get(), SHUT_RDWR);
        dropped = true;
    }

    [[noreturn]] void give_up(const std::string& why) {
        drop();
        throw Error(Code::disconnected, why + "; the request may have run");
    }

    std::optional<Value> parse() {
        if (dropped) give_up("the connection was lost");
        std::string_view rest = input.view();
        auto reply = protocol::read_reply(rest);
        if (!reply) give_up(reply.problem().message);
        input.consume(input.size() - rest.size());
        const std::optional<Value>& value = *reply;
        if (!value || !std::exchange(explain_is_unanswered, false)) return std::move(*reply);
        // An error in place of its OK turns us away.
        return value->type == Value::Type::error ? value : parse();
    }

    // False if nothing had come.
    bool read() {
        std::array<char, 65536> chunk;
        client::DropUnlessDone guard(*this);  // Bytes that were read but not kept would be a gap.
        const ssize_t count = ::recv(socket.get(), chunk.data(), chunk.size(), MSG_DONTWAIT);
        const bool nothing_yet = count < 0 && (errno == EAGAIN || errno == EINTR);
        if (count <= 0 && !nothing_yet) give_up("the connection closed before the reply");
        if (count > 0) input.append({chunk.data(), static_cast<std::size_t>(count)});
        guard.done();
        return count > 0;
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
        throw Error(Code::no_supervisor, client::explain_connect(socket, errno));
    }
}

Connection::Connection(Connection&& other) noexcept = default;
Connection& Connection::operator=(Connection&& other) noexcept = default;
Connection::~Connection() = default;

int Connection::descriptor() const { return state_->socket.get(); }

void Connection::drop() noexcept { state_->drop(); }

void Connection::explain_errors() {
    queue(std::to_array<std::string_view>({"EXPLAIN"}));
    state_->explain_is_unanswered = true;
}

void Connection::queue(std::span<const std::string_view> command) {
    client::DropUnlessDone guard(*this);  // Half a command would swallow the next.
    protocol::Writer writer(state_->output.back());
    writer.array(command.size());
    for (const std::string_view word : command) writer.text(word);
    guard.done();
}

bool Connection::flush() {
    ByteQueue& output = state_->output;
    while (!output.empty()) {
        client::DropUnlessDone guard(*this);  // A cancelled send may have sent some of it.
        const ssize_t count =
            ::send(descriptor(), output.view().data(), output.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
        guard.done();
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
