#pragma once

#include <optional>

#include "base/reason.hpp"
#include "base/units.hpp"
#include "config/settings.hpp"
#include "gateway/exchange.hpp"
#include "gateway/flow.hpp"
#include "io/edges.hpp"

namespace procpool::gateway {

// The course of one gateway connection: it carries bytes both ways, and decides when the worker is
// done, and whether another may have the connection. It has no socket and no clock of its own.
// An HTTP client has a worker for each request, and any other client has one until it closes.
class Relay {
public:
    // What is sent before the worker's first byte is kept up to here, for another worker.
    static constexpr std::size_t replay_limit = mebibyte;

    class Surroundings {
    public:
        virtual Endpoint& client() = 0;
        virtual Endpoint& worker() = 0;
        [[nodiscard]] virtual Time now() const = 0;
        // Calls `on_timer` then, in place of any earlier time.
        virtual void set_timer(Time due) = 0;
        // Calls `pump` in a moment.
        virtual void pump_soon() = 0;

        // Whether anything takes connections at the worker's address.
        virtual bool worker_listens() = 0;
        virtual void shut_worker() = 0;
        virtual void note_reply() = 0;
        virtual void checkin() = 0;
        virtual void give_up(Reason reason) = 0;
        // An HTTP request has begun, so it queues for a worker.
        virtual void ask_for_worker() = 0;
        // The request is over, so its worker is checked in. If the worker's end is `reusable`, it
        // may stay open for the next request.
        virtual void rest(bool reusable) = 0;
        // Drops the worker's end, and queues for another.
        virtual void retry() = 0;
        virtual void close() = 0;

    protected:
        ~Surroundings() = default;
    };

    explicit Relay(Surroundings& surroundings) : around_(surroundings) {}

    // For an HTTP client, before anything else.
    void await_request(Duration silence_limit);
    // Closes the connection as soon as it is between two requests.
    void take_no_more_requests();

    enum class Link { refused, fresh, reused };
    void on_grant(const config::PoolSettings& settings, Link link);
    // The client gets no worker. It is sent `farewell`, and closed.
    void on_refusal(std::string_view farewell);
    void on_loss(Reason reason, bool unaccepted);
    void on_client(io::Edge edge);
    void on_worker(io::Edge edge);
    void on_timer();
    void pump();
    void finish();

    // Null unless the client speaks HTTP.
    [[nodiscard]] const Exchange* exchange() const { return exchange_ ? &*exchange_ : nullptr; }

private:
    enum class Phase {
        between,     // It waits for the first byte of an HTTP request.
        waiting,     // For a worker.
        unanswered,  // The worker has sent nothing, and all that it was sent is kept.
        answering,
        refused,   // It did not take the connection, and may turn out to be dead.
        in_doubt,  // It reset the connection unanswered, and may turn out to have left in peace.
        closing,   // It is done, and the client gets the rest.
        finished,
    };
    enum class Hold { held, let_go, exited_cleanly };

    void look_for_request();
    void end_request();
    bool pump_up();
    bool pump_down();
    void forgo_replay();
    void on_worker_done();
    void start_over();
    void give_up(Reason reason);
    void wind_down(Duration limit);
    void set_timer();
    [[nodiscard]] bool relaying() const {
        return phase_ == Phase::unanswered || phase_ == Phase::answering ||
               phase_ == Phase::closing;
    }

    Surroundings& around_;
    Phase phase_ = Phase::waiting;
    Hold hold_ = Hold::let_go;
    Flow up_;
    Flow down_;
    std::string replay_;
    std::optional<Exchange> exchange_;
    bool takes_requests_ = true;

    // Of the worker's settings, which may go before the connection does.
    struct Terms {
        std::optional<config::WorkerSocket> server;  // None for a stdio worker.
        bool binds;
        Duration silence_limit;
        Duration drain_limit;
    } terms_{};
    Time last_traffic_{};
    Time deadline_ = forever;
};

}  // namespace procpool::gateway
