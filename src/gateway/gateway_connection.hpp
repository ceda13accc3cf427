#pragma once

#include "gateway/fd_endpoint.hpp"
#include "gateway/relay.hpp"
#include "lending/context.hpp"
#include "lending/loan.hpp"

namespace procpool::gateway {

// What a client of --gateway-http gets in place of a worker.
std::string http_refusal(Code code);

// One client of a gateway. It gives a relay real sockets, a timer and loans.
class GatewayConnection final : Pinned,
                                lending::Borrower,
                                lending::IdleConnection,
                                Relay::Surroundings {
public:
    // A connection to a worker is not used after so long a pause, since the server may be closing
    // it. For as long, a client stays with the worker that the pool chose.
    static constexpr Duration reuse_time = 1s;

    class Router {
    public:
        // The pool that has the address just now. In the middle of a reload there may be none.
        [[nodiscard]] virtual std::shared_ptr<lending::RunningPool> pool_at(
            const std::string& address) const = 0;
        [[nodiscard]] virtual bool is_open(const std::string& address) const = 0;
        virtual void remove(GatewayConnection& connection) = 0;

    protected:
        ~Router() = default;
    };

    GatewayConnection(const lending::Context& context, Router& router, std::string address,
                      Fd client);
    void begin();
    // For a stop.
    void take_no_more_requests() { relay_.take_no_more_requests(); }
    void finish() { relay_.finish(); }

private:
    // What is waited for while no bytes are relayed.
    enum class Wait { nothing, pool, worker, end_of_reuse };

    void on_worker(io::Edge edge);
    void route();
    void connect();
    void wait_for(Wait what, Duration delay);
    void on_wait_over();
    [[nodiscard]] bool address_has_moved() const;

    void on_grant() override;
    void on_refusal(const Failure& failure) override;
    void on_loss(const lending::Loss& loss) override;
    [[nodiscard]] lending::Trace trace() const override;
    void close_idle() override;
    void log_request();

    Endpoint& client() override { return client_; }
    Endpoint& worker() override { return worker_; }
    [[nodiscard]] Time now() const override { return io::now(); }
    void set_timer(Time due) override { timer_.set(due); }
    void pump_soon() override { pump_.schedule_next_turn(); }
    bool worker_listens() override;
    void shut_worker() override { worker_.shut(); }
    void note_reply() override { loan_->note_reply(); }
    void checkin() override { loan_->checkin(); }
    void give_up(Reason reason) override;
    void ask_for_worker() override;
    void rest(bool reusable) override;
    void retry() override;
    void close() override;

    Router& router_;
    std::string address_;
    Fd accepted_;  // Until it begins.
    FdEndpoint client_;
    FdEndpoint worker_;
    Address worker_address_;
    Relay relay_{*this};
    io::Deferred pump_;
    io::Timer timer_;
    Wait wait_ = Wait::nothing;
    io::Timer wait_timer_;
    Time give_up_at_{};
    bool speaks_http_ = false;
    bool counted_ = false;
    std::optional<lending::Loan> loan_;
    Time chosen_at_{};                // When the pool last had a free choice of its worker.
    lending::Trace trace_;            // Of the present request.
    std::optional<Failure> failure_;  // The same.
};

}  // namespace procpool::gateway
