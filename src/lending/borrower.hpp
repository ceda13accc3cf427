#pragma once

#include <optional>
#include <string>

#include "base/reason.hpp"
#include "worker/request.hpp"

namespace procpool::lending {

// How a borrower lost its worker.
struct Loss {
    Reason reason;
    const std::string& detail;  // What the worker did, or what was done to it.
    const Failure& failure;     // For a caller whose request it may have run.
    // The request, if it is certain that the worker never read it.
    std::optional<worker::Request> unread_request{};
    bool connection_unaccepted = false;
};

// Whoever waits for a worker or holds one: a call, a lease or a gateway connection. None of these
// may destroy the loan that it is about.
class Borrower {
public:
    // Either may come before the checkout returns.
    virtual void on_grant() = 0;
    virtual void on_refusal(const Failure& failure) = 0;
    // The worker is still held.
    virtual void on_part(std::string&& /*part*/) {}
    virtual void on_answer(worker::Answer&& /*answer*/) {}
    // Its request has failed, but the worker is still at it. It must abandon or give up the loan.
    virtual void on_given_up(const Failure& /*failure*/) {}
    // The worker is held no more.
    virtual void on_loss(Loss loss) = 0;

protected:
    ~Borrower() = default;
};

}  // namespace procpool::lending
