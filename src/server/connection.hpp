#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "base/byte_queue.hpp"
#include "io/edges.hpp"
#include "io/log.hpp"
#include "protocol/command_reader.hpp"
#include "server/errand.hpp"
#include "server/reply_to.hpp"

namespace procpool::server {

// One client of the socket. Its commands run concurrently, and are answered in order.
class Connection : Pinned {
public:
    // With this many commands unanswered, no more are read.
    static constexpr std::size_t pipeline_depth = 1024;
    static constexpr std::size_t event_backlog = mebibyte;

    // What commands remember of a connection.
    struct Mode {
        bool admin = false;
        bool in_multi = false;
        protocol::Version version = protocol::Version::resp2;
    };

    Connection(Clients& clients, ConnectionId id, Fd socket, bool admin);

    Mode& mode() { return mode_; }
    [[nodiscard]] ConnectionId id() const { return id_; }

    // For the command that is being run.
    void start(std::unique_ptr<Errand> errand);
    void close_after_replies() { input_ = Input::ended; }
    void follow_events() { input_ = Input::ignored; }
    // False if it was dropped, because the client is too far behind.
    bool send_event(const io::Fields& fields);

    void answer(std::uint64_t command, std::string reply);
    void release_request(std::uint64_t command);
    void take_place(const RunningPool& pool) { ++line_for(pool).places; }
    void free_place(const RunningPool& pool);

    // The bytes that count against --max-buffered.
    [[nodiscard]] std::size_t held() const { return accounted_; }
    [[nodiscard]] Time last_progress() const { return last_progress_; }
    [[nodiscard]] bool has_unsent_replies() const { return !output_.empty() || reply_bytes_ > 0; }
    // Frees some of those bytes, as gently as it can.
    void shed();
    // Answers a command that may be on its way, so that its sender knows that it never ran.
    void bid_farewell();
    void close();

private:
    enum class Input { open, ignored, ended };

    struct Pending {
        std::unique_ptr<Errand> errand{};
        std::size_t request_bytes = 0;
        std::string reply{};  // Empty until it is answered.
    };

    // This connection's part in one pool's queue. It has at most `capacity` places there, so that
    // a deep pipeline delays others by one round of the pool and no more.
    struct Line {
        const RunningPool* pool;
        std::size_t places = 0;
        std::deque<std::uint64_t> backlog{};
    };

    void on_ready(io::Readiness readiness);
    bool read();
    void parse(std::string_view& input);
    void parse_saved();
    ReplyTo next_command(std::size_t request_bytes);
    void on_hang_up();

    void settle(bool may_hold);
    void admit(Line& line);
    void collect_replies();
    void write();
    void account();
    bool drop_large_replies();
    [[nodiscard]] bool takes_commands() const;
    [[nodiscard]] bool behind() const;
    [[nodiscard]] bool has_place(const Line& line) const;
    Line& line_for(const RunningPool& pool);
    Pending* find(std::uint64_t command);

    Clients& clients_;
    ConnectionId id_;
    Mode mode_;
    io::Edges::Subscription hang_up_;
    io::Watch socket_;
    io::Deferred settle_;
    io::Deferred flush_;
    io::Timer stall_;

    protocol::CommandReader reader_;
    ByteQueue unparsed_;
    std::deque<Pending> pending_;
    std::uint64_t first_pending_ = 0;
    std::vector<Line> lines_;
    ByteQueue output_;

    Input input_ = Input::open;
    bool end_was_read_ = false;
    bool hung_up_ = false;
    bool stalled_ = false;  // It is far behind with its replies, and has stopped reading them.
    std::size_t request_bytes_ = 0;
    std::size_t reply_bytes_ = 0;
    std::size_t accounted_ = 0;
    std::int64_t lost_events_ = 0;
    Time last_progress_;
};

}  // namespace procpool::server
