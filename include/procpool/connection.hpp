#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "procpool/value.hpp"

namespace procpool {

// One connection to a supervisor, for programs that pipeline or have their own event loop.
// Replies come in the order of the commands. Nothing is ever sent twice. Not thread-safe.
class Connection {
public:
    // Throws Error with Code::no_supervisor.
    explicit Connection(const std::string& socket);
    // Takes over a connected stream socket.
    static Connection adopt(int descriptor);
    Connection(Connection&& other) noexcept;
    Connection& operator=(Connection&& other) noexcept;
    ~Connection();

    // Gives each error its fields, for Error::from, if the supervisor can. Only before any command.
    void explain_errors();
    // Adds a command to those waiting to be sent.
    void queue(std::span<const std::string_view> command);

    // Sends what is queued and waits for the next reply, which may be of Type::error.
    // Throws Error with Code::disconnected.
    Value receive();

    // For an event loop. Poll `descriptor` for input, and for output while `flush` is false.
    [[nodiscard]] int descriptor() const;
    // Sends as much as goes without waiting. True if that was everything.
    bool flush();
    // The next reply if it has come. Throws like `receive`.
    std::optional<Value> try_receive();

    // Hangs up, and discards all that is unsent or unread. For when an exception has left it
    // unclear which reply comes next. From then on, receiving throws Error with Code::disconnected.
    void drop() noexcept;

private:
    struct State;
    Connection();

    std::unique_ptr<State> state_;
};

}  // namespace procpool
