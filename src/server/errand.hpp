#pragma once

#include "server/borrower.hpp"
#include "server/reply_to.hpp"

namespace procpool::server {

class Connection;
class Leases;

// A command that needs a worker, and so a place in a queue. Its connection owns it.
class Errand : public Borrower {
public:
    // Takes a place. `delayed` says that it has spent time in its connection's backlog.
    void begin(bool delayed);
    // Refuses it, unless it already has a worker or its reply.
    void withdraw(const Error& error);

    [[nodiscard]] bool will_wait() const { return patience_.kind != pool::Patience::Kind::none; }
    [[nodiscard]] std::uint64_t command() const { return to_.command; }

protected:
    Errand(Connection& connection, const ReplyTo& to, std::shared_ptr<RunningPool> pool,
           pool::Use use, pool::Patience patience);

    virtual void use_worker() = 0;
    void on_refusal(const Error& error) override;
    [[nodiscard]] const ReplyTo& to() const { return to_; }

private:
    void on_grant() final;
    void free_place();

    Connection& connection_;
    ReplyTo to_;
    pool::Use use_;
    pool::Patience patience_;
    Time read_at_{};
    bool begun_ = false;
    bool has_place_ = false;
};

// CALL: checkout, one exchange, checkin.
class Call final : public Errand {
public:
    Call(Connection& connection, const ReplyTo& to, std::shared_ptr<RunningPool> pool,
         pool::Patience patience, std::string request, std::optional<Duration> timeout);
    ~Call() override;

private:
    void use_worker() override;
    void on_refusal(const Error& error) override;
    void on_reply(const Result<std::string>& reply) override;
    void on_loss(worker::Fault& fault, const Error& error) override;

    std::string request_;
    std::optional<Duration> timeout_;
};

// CHECKOUT: waits for a worker, and turns it into a lease.
class Checkout final : public Errand {
public:
    Checkout(Connection& connection, const ReplyTo& to, std::shared_ptr<RunningPool> pool,
             pool::Patience patience, Leases& leases);

private:
    void use_worker() override;
    void on_loss(worker::Fault& /*fault*/, const Error& /*error*/) override {}

    Leases& leases_;
};

}  // namespace procpool::server
