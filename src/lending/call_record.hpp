#pragma once

#include "lending/about.hpp"
#include "lending/budget.hpp"
#include "lending/records.hpp"
#include "pool/checkout.hpp"
#include "worker/call.hpp"

namespace procpool::lending {

// Where a call's outcome goes. Exactly one of `on_reply` and `on_failure` comes, and it comes last.
// None of them may destroy the call.
class CallSink {
public:
    // Only for a call that streams, whose reply is then empty.
    virtual void on_part(std::string&& /*part*/) {}
    // Only for a checkout that pauses: it holds a worker, and waits for Call::proceed.
    virtual void on_worker() {}
    // True if the call is to be suspended, and not to end with this refusal.
    virtual bool puts_up_with(const Failure& /*refusal*/) { return false; }
    // A worker has the request; or it turned out never to have read it.
    virtual void on_running(bool /*running*/) {}
    virtual void on_reply(worker::Reply reply) = 0;
    virtual void on_failure(const Failure& failure) = 0;

protected:
    ~CallSink() = default;
};

struct CallOptions {
    pool::Checkout checkout{};          // Its `use` is a call or a stream.
    std::optional<Duration> timeout{};  // In place of the pool's.
    About about{};
    std::optional<std::string> once{};  // A key, for the Keeper.
    // The secret of a caller who has no name. Only that caller may repeat the key.
    std::string nameless_token{};
    // The --data that the caller wrote its request for, or "none". A reload can change a pool's.
    std::string data{};
};

// All that there is of one call, from its door to its worker and back. The worker points to it, so
// it lives on if the caller leaves while the worker is at it.
class CallRecord final : Pinned, public worker::Call {
public:
    // The request is charged to `account`.
    CallRecord(Account& account, std::string body, CallOptions&& options, CallSink& its_sink);

    // Refuses what no worker of such a pool could take, so that it need not wait to learn that.
    [[nodiscard]] Outcome check(const config::PoolSettings& settings) const;
    // Makes it ready for this worker, and ends its charge. A call that moves is made ready again,
    // since after a reload the next worker may have another framing, or take parameters.
    Outcome prepare_for(const worker::Worker& worker);
    void note_lease() { about_.on_lease = true; }
    // For as long as it waits.
    void charge_to(Account& account);
    [[nodiscard]] std::size_t charged() const { return charge_.bytes(); }

    // Logs the outcome, and tells the sink if there is one.
    void end(Records& records, worker::Answer outcome);

    CallSink* sink;  // Until it has heard the outcome, or its client has left.
    Trace trace;

private:
    std::string body_;  // As it came. Of a form, the worker may get only the file.
    About about_;
    std::string data_;
    Charge charge_;
};

}  // namespace procpool::lending
