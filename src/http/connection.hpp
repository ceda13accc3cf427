#pragma once

#include <list>

#include "http/outbox.hpp"
#include "http/pending_call.hpp"
#include "http/request_reader.hpp"
#include "http/route.hpp"
#include "http/time_limit.hpp"
#include "io/edges.hpp"

namespace procpool::http {

class Door;

// One client. Its requests are taken one at a time: the next is not looked at until the response
// to this one has been written.
class Connection final : Pinned, PendingCall::Responder {
public:
    // What it is charged between requests, which is about the memory that it takes.
    static constexpr std::size_t idle_charge = 2 * kibibyte;
    // After an early response, a body up to here is read past. A larger one ends the connection.
    static constexpr std::size_t largest_skipped_body = 64 * kibibyte;
    // A stream's worker is paused while more than this is unwritten.
    static constexpr std::size_t stream_backlog = 32 * kibibyte;
    // Then a stream gets a comment, so that a proxy does not take it for dead.
    static constexpr Duration longest_silence = 10s;

    Connection(Door& door, Fd socket);

    // Whether a response is on its way, to a client that is still taking it.
    [[nodiscard]] bool delivering() const;
    // Whether a request may be on its way, from a client that has stirred since then.
    [[nodiscard]] bool may_ask(Time since) const {
        return stage_ != Stage::closing && account_.last_progress() >= since;
    }
    // Closes it. A request that may be on its way gets the failure, so its sender knows that it
    // never ran.
    void dismiss(const Failure& failure);
    void close();

private:
    friend class Door;

    enum class Stage {
        receiving,
        calling,
        responding,  // All of the response is in the outbox.
        closing,     // The last response is out, and the client is to close first.
        closed,
    };
    enum class Input {
        open,
        finished,  // The client sends no more, but what it sent has not all been read.
        ended,
    };

    // In connection_requests.cpp: from bytes to a response.
    void take(std::string_view bytes);
    void parse(std::string_view& input);
    void on_head();
    void take_lease(const NewLeaseRoute& route);
    void use_lease(LeaseRoute route);
    template <class Pending, class... Details> void await_response(Details&&... details);
    void serve_metrics();
    void skip_body();
    void respond_to_head(Response response);
    void call_pool(CallRoute route);
    void describe_call(lending::About& about);
    void begin_call();
    void refuse(Response response);
    void respond(Response response) override;
    void send_event(Event event, bool last) override;
    void send_chunk(std::string_view bytes, std::string_view type) override;
    void end_chunks(bool whole) override;
    [[nodiscard]] Response word(const Failure& failure, std::string_view id) const override;
    void recharge();
    void shed();

    // In connection.cpp: the socket and the time limits.
    void on_ready(io::Readiness readiness);
    void on_edge(io::Edge edge);
    void read();
    void write();
    void settle();
    void end_response();
    void end_input();
    void ask_if_client_left();
    void break_silence();
    void set_time_limit();
    void on_timer();
    [[nodiscard]] Awaited awaited() const;
    [[nodiscard]] bool wants_input() const { return input_ != Input::ended && !sent_ahead_; }

    Door& door_;
    std::list<std::unique_ptr<Connection>>::iterator place_;  // In one of the door's lists.
    bool listed_as_idle_ = true;

    io::Edges::Subscription edges_;
    io::Watch socket_;
    io::Deferred settle_;
    io::Deferred resume_;
    io::Timer timer_;
    TimeLimit time_limit_;

    lending::Account account_;
    lending::Charge input_charge_;
    RequestReader reader_;
    ByteQueue unparsed_;       // What the reader has not taken.
    bool sent_ahead_ = false;  // Some of that waits for the present request to be answered.
    Outbox outbox_;

    Stage stage_ = Stage::receiving;
    Input input_ = Input::open;
    Manner manner_;
    std::unique_ptr<PendingCall> call_;
    std::unique_ptr<PendingResponse> result_;  // In place of that.
    io::Background::Job metrics_;              // The same.
    Time comment_due_ = forever;
    bool asked_if_left_ = false;
};

}  // namespace procpool::http
