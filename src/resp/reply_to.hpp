#pragma once

#include <cstdint>
#include <string>

#include "base/failure.hpp"
#include "pool/checkout.hpp"
#include "protocol/resp_writer.hpp"

namespace procpool::resp {

class Door;

// Where the one reply to a command goes. It may outlive its connection; the reply is then dropped.
struct ReplyTo {
    Door* door;
    pool::ClientId client;
    std::uint64_t place;  // In its outbox.
    protocol::Version version;

    // `write` is given a protocol::Writer.
    template <class Write> void reply(Write write, bool more_coming = false) const {
        std::string bytes;
        protocol::Writer writer(bytes, version);
        write(writer);
        deliver(std::move(bytes), more_coming);
    }
    void ok() const {
        reply([](auto& out) { out.simple("OK"); });
    }
    void text(std::string_view bytes, bool more_coming = false) const {
        reply([&](auto& out) { out.text(bytes); }, more_coming);
    }
    void integer(int number) const {
        reply([&](auto& out) { out.integer(number); });
    }
    void fail(const Failure& failure) const;

private:
    void deliver(std::string bytes, bool more_coming) const;
};

}  // namespace procpool::resp
