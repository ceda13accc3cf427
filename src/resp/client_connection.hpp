#pragma once

#include "io/edges.hpp"
#include "io/log.hpp"
#include "resp/inbox.hpp"
#include "resp/outbox.hpp"
#include "resp/reply_to.hpp"

namespace procpool::resp {

class Door;

// One client of the socket. It moves bytes between the socket and its inbox and outbox, and decides
// when the client has to wait.
class ClientConnection final : Pinned, Inbox::Reader {
public:
    // With this many commands unanswered, no more are read; unless batches need more.
    static constexpr std::size_t pipeline_depth = 1024;
    static constexpr std::size_t event_backlog = mebibyte;

    // What commands remember of a connection.
    struct Mode {
        bool admin = false;
        bool in_multi = false;
        bool explains = false;
        protocol::Version version = protocol::Version::resp2;
        std::string token{};  // With it, other connections may steer this one's calls.
    };

    ClientConnection(Door& door, pool::ClientId id, Fd socket, bool admin);

    Mode& mode() { return mode_; }
    lending::Account& account() { return account_; }
    [[nodiscard]] pool::ClientId id() const { return id_; }
    // Nobody will read a reply.
    [[nodiscard]] bool hung_up() const {
        return input_ == Input::hung_up || input_ == Input::hung_up_and_ended;
    }
    // It is too far behind with its replies to be given more, or has even stopped reading them.
    [[nodiscard]] bool paused() const { return pace_ != Pace::keeping_up; }
    [[nodiscard]] bool stalled() const { return pace_ == Pace::stalled; }

    // For the command that is being run.
    void add_pending(const ReplyTo& to, std::unique_ptr<PendingCommand> command);
    void close_after_replies();
    void stop_ordering() { outbox_.stop_ordering(); }
    // Refuses its commands that still wait for a worker.
    void withdraw(const Failure& failure) {
        outbox_.withdraw(failure, PendingCommand::Awaits::worker);
    }
    bool steer(std::uint64_t number, Outbox::Steering what);
    void follow_events() { input_ = Input::ignored; }
    // What its calls get while it is stalled.
    static Failure unread_replies();

    // `more_coming` says that the pool has waiters, so other replies will soon follow.
    void answer(Outbox::Place place, std::string reply, bool more_coming);
    void fail(Outbox::Place place, const Failure& failure);
    // False if it was dropped, because the client is too far behind. Those of calls go first.
    bool send_event(const io::Fields& fields, bool of_call);

    // Whether it is still taking replies that wait for it.
    [[nodiscard]] bool delivering() const;
    // Answers a command that may be on its way, so that its sender knows that it never ran.
    void bid_farewell();
    void close();

private:
    enum class Input {
        open,
        end_read,  // What was kept of it is still to be run.
        ended,     // The connection closes after the last reply.
        ignored,   // It gets events, and is not read.
        hung_up,   // What it sent before it left is still to be run.
        hung_up_and_ended,
    };
    enum class Pace { keeping_up, behind, stalled };

    [[nodiscard]] bool takes_commands() const override;
    void on_command(protocol::Words& words) override;
    void on_bad_command(const Failure& failure, bool broken) override;

    [[nodiscard]] bool has_room() const;
    void on_ready(io::Readiness readiness);
    bool read();
    void run_commands(std::string_view input);
    ReplyTo next_reply();
    void on_hang_up();
    void run_last_commands();
    void on_stall();
    void free_memory();

    void note_answer(bool more_coming);
    void settle(bool may_hold);
    [[nodiscard]] Duration gathering_time() const;
    void write();
    void judge_pace();

    Door& door_;
    pool::ClientId id_;
    Mode mode_;
    io::Edges::Subscription hang_up_;
    io::Watch socket_;
    io::Deferred settle_;
    io::Deferred flush_;
    io::Deferred resume_;
    io::Timer stall_;

    lending::Account account_;
    Inbox inbox_;
    Outbox outbox_;

    Input input_ = Input::open;
    Pace pace_ = Pace::keeping_up;
    bool more_coming_ = false;
    std::size_t made_this_turn_ = 0;   // Bytes of replies.
    std::size_t replies_allowed_ = 0;  // In the outbox, before the turn is used up.
    std::int64_t lost_events_ = 0;
};

}  // namespace procpool::resp
