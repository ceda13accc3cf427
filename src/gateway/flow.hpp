#pragma once

#include <span>
#include <string_view>

#include "base/byte_queue.hpp"
#include "io/transfer.hpp"

namespace procpool::gateway {

// One end of a relay: the client, or the worker.
class Endpoint {
public:
    virtual io::Transfer read(std::span<char> buffer) = 0;
    // After a short write, the poller reports when there is room again.
    virtual io::Transfer write(std::string_view bytes) = 0;
    virtual void end_writing() = 0;
    // Whether a short read shows that nothing is left: true of a socket, but not of a terminal.
    [[nodiscard]] virtual bool short_read_empties() const = 0;

protected:
    ~Endpoint() = default;
};

// One direction of a relay. It reads only when it has written all, so it holds one read at most.
class Flow {
public:
    enum class Source {
        quiet,
        readable,
        ending,  // The end follows what there is to read, so a short read is not the last.
        ended,
        reset,  // Ended by an error: the peer closed with bytes unread.
    };
    enum class Sink {
        ready,
        full,
        told_of_end,
        gone,  // It takes no more, so bytes are dropped.
    };

    // News from the poller.
    void source_changed(bool readable, bool end_is_due);
    void sink_has_room();
    void lose_sink() { sink_ = Sink::gone; }
    // Nothing more will be read, though the source has not said so.
    void end_source();

    // Writes what is unsent. True if any went.
    bool flush(Endpoint& sink);
    // What was held back, or else one read if one is due. The bytes are in `buffer`.
    std::string_view take(Endpoint& source, std::span<char> buffer);
    // Each byte that was taken goes to one of these two.
    void give(Endpoint& sink, std::string_view bytes);
    void hold_back(std::string_view bytes) { held_back_.append(bytes); }
    // Tells the sink, once, when the source has ended and all is written.
    void pass_end(Endpoint& sink);
    // Begins again for another sink, which gets `bytes` first.
    void replay(std::string_view bytes);

    [[nodiscard]] bool ended() const { return source_ == Source::ended || was_reset(); }
    [[nodiscard]] bool was_reset() const { return source_ == Source::reset; }
    [[nodiscard]] bool sink_gone() const { return sink_ == Sink::gone; }
    [[nodiscard]] bool has_unsent() const { return !unsent_.empty(); }
    [[nodiscard]] bool holds_back() const { return !held_back_.empty(); }
    // Whether there is something to take, or an end to see, that the poller will not tell of.
    [[nodiscard]] bool may_have_more() const { return holds_back() || source_ != Source::quiet; }
    // Whether nothing is left to pass.
    [[nodiscard]] bool complete() const { return ended() && !has_unsent() && !holds_back(); }

private:
    std::size_t write(Endpoint& sink, std::string_view bytes);

    Source source_ = Source::quiet;
    Sink sink_ = Sink::ready;
    ByteQueue unsent_;
    ByteQueue held_back_;  // The start of the next HTTP request, which may go to another sink.
};

}  // namespace procpool::gateway
