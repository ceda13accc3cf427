#pragma once

#include "base/byte_queue.hpp"
#include "lending/budget.hpp"
#include "protocol/command_reader.hpp"

namespace procpool::resp {

// What a client has sent that has not yet been run: the command that is arriving, and behind it
// what was read while the client was made to wait.
class Inbox {
public:
    class Reader {
    public:
        [[nodiscard]] virtual bool takes_commands() const = 0;
        virtual void on_command(protocol::Words& words) = 0;
        // It takes the place of a command. After `broken`, no other can be found.
        virtual void on_bad_command(const Failure& failure, bool broken) = 0;

    protected:
        ~Reader() = default;
    };

    Inbox(lending::Account& account, Reader& reader) : reader_(reader), charge_(account, 0) {}

    // Passes on commands for as long as they are taken, and keeps the rest. With no new bytes, it
    // goes on with those that it has kept.
    void take(std::string_view bytes, std::size_t max_request);
    // Refuses the command that is arriving, if it has taken any memory. Its rest will be skipped.
    bool refuse_partial(const Failure& failure);
    void clear();

    [[nodiscard]] bool has_unparsed() const { return !unparsed_.empty(); }
    [[nodiscard]] std::size_t partial_bytes() const { return parser_.held(); }
    [[nodiscard]] std::size_t bytes() const { return charge_.bytes(); }

private:
    void parse(std::string_view& input, std::size_t max_request);
    void recharge() { charge_.resize(parser_.held() + unparsed_.held()); }

    Reader& reader_;
    protocol::CommandReader parser_;
    ByteQueue unparsed_;
    lending::Charge charge_;
};

}  // namespace procpool::resp
