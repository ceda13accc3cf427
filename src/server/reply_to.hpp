#pragma once

#include <cstdint>
#include <string>

#include "protocol/resp_writer.hpp"

namespace procpool::server {

class Clients;

enum class ConnectionId : std::uint64_t {};

// Where the one reply to a command goes. It may outlive its connection; the reply is then dropped.
struct ReplyTo {
    Clients* clients;
    ConnectionId connection;
    std::uint64_t command;  // Counted from the start of the connection.
    protocol::Version version;

    // `write` is given a protocol::Writer.
    template <class Write> void reply(Write write) const {
        std::string bytes;
        protocol::Writer writer(bytes, version);
        write(writer);
        deliver(std::move(bytes));
    }
    void ok() const {
        reply([](auto& out) { out.simple("OK"); });
    }
    void text(std::string_view bytes) const {
        reply([&](auto& out) { out.text(bytes); });
    }
    void integer(int number) const {
        reply([&](auto& out) { out.integer(number); });
    }
    void fail(const Error& error) const {
        reply([&](auto& out) { out.error(error); });
    }

    // Its request is now the worker's, and no longer counts as buffered.
    void request_was_sent() const;

private:
    void deliver(std::string bytes) const;
};

}  // namespace procpool::server
