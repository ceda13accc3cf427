#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace procpool::gateway {

// Finds where one HTTP request and its response end, however their bytes are split. It only looks
// at the bytes, and has no socket.
class Exchange {
public:
    Exchange();
    ~Exchange();

    void begin_next();

    // Each returns how many of the bytes belong to this exchange.
    std::size_t follow_request(std::string_view bytes);
    std::size_t follow_response(std::string_view bytes);
    // No end will be found. That is also so after an upgrade, a CONNECT or bytes that do not parse,
    // and if the messages say that the connection ends with them.
    void stop_following();

    // Whether both messages have ended, and the connection may carry another request.
    [[nodiscard]] bool over() const;
    // Whether more bytes from the client would be the next request's.
    [[nodiscard]] bool awaits_response() const;
    // Whether the whole response has come.
    [[nodiscard]] bool answered() const;
    // As in "GET /cart", once the head has come. The query is left out, since it may hold secrets.
    // Empty again after an upgrade.
    [[nodiscard]] std::string_view label() const;
    // Of the response, or 0.
    [[nodiscard]] int status() const;

private:
    struct State;
    std::unique_ptr<State> state_;
};

}  // namespace procpool::gateway
