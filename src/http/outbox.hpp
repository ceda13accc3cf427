#pragma once

#include "base/byte_queue.hpp"
#include "base/units.hpp"
#include "http/events.hpp"
#include "http/response.hpp"
#include "io/transfer.hpp"
#include "lending/budget.hpp"

namespace procpool::http {

// What is still to be written to one client: the response to one request, whole or as it comes.
class Outbox {
public:
    explicit Outbox(lending::Account& account) : charge_(account, 0) {}

    void add_continue();
    void add(Response response, const Manner& manner);
    // The first of these brings the head.
    void add_event(Event event, const Manner& manner);
    // Just after the last of them.
    void end_events() { in_stream_ = false; }
    // Only when it is empty. It too may bring the head.
    void add_comment(const Manner& manner);
    // In place of events, the parts as they are. A body that is not `whole` lacks its last chunk.
    void begin_chunks(std::string_view type, const Manner& manner);
    void add_chunk(std::string_view bytes);
    void end_chunks(bool whole);
    // Takes back a whole reply. False if some of it has been written, or if the response is not a
    // reply, since the call may then not have run.
    bool take_back();
    void clear();

    io::Transfer write(int fd);
    // Writes the byte that every response begins with, ahead of the next. Only when it is empty.
    io::Transfer write_ahead(int fd);

    [[nodiscard]] bool empty() const { return size() == 0; }
    [[nodiscard]] std::size_t size() const { return charge_.bytes(); }
    // Between the first event and the end.
    [[nodiscard]] bool in_stream() const { return in_stream_; }
    [[nodiscard]] bool in_chunks() const { return in_chunks_; }

private:
    // About the most of a stream that one `write` encodes.
    static constexpr std::size_t slice = 64 * kibibyte;

    void begin_stream(const Manner& manner);
    void encode_events();
    void add_to_stream(std::string_view bytes);
    void recharge() { charge_.resize(front_.held() + large_body_.held() + events_.held()); }

    ByteQueue front_;
    ByteQueue large_body_;  // It follows the front, and is spared a copy.
    EventQueue events_;     // Or these do.
    lending::Charge charge_;
    std::size_t written_ahead_ = 0;
    bool can_take_back_ = false;  // It holds one whole reply, and no write has been tried.
    bool in_stream_ = false;
    bool in_chunks_ = false;
    bool chunked_ = false;  // Whether the events are.
};

}  // namespace procpool::http
