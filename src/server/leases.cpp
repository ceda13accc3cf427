#include "server/leases.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/random.hpp"

namespace procpool::server {
namespace {

Error no_lease() {
    return {Code::no_lease,
            "no such lease; it ends at CHECKIN, with its worker, or when the connection that took "
            "it closes"};
}

}  // namespace

// Runs the commands of one lease in the order in which they came, from whichever connection.
class Leases::Lease final : public Borrower {
public:
    struct Command {
        enum class Verb { send, checkin, fail };
        ReplyTo to;
        Verb verb;
        std::string request{};
        std::optional<Duration> timeout{};
    };
    using Verb = Command::Verb;

    Lease(Leases& leases, std::shared_ptr<RunningPool> pool, Borrower& from, ConnectionId owner)
        : Borrower(std::move(pool)),
          leases_(leases),
          owner_(owner),
          token_(fmt::format("{:016x}{:016x}", random_number(), random_number())) {
        succeed(from);
    }

    [[nodiscard]] const std::string& token() const { return token_; }
    [[nodiscard]] ConnectionId owner() const { return owner_; }

    void add(Command command) {
        if (queue_.size() >= most_queued || queued_bytes_ > most_queued_bytes) {
            return command.to.fail({Code::full, "too much is queued on this lease; await replies"});
        }
        queued_bytes_ += command.request.size();
        queue_.push_back(std::move(command));
        run();
    }

    void orphan() {
        const auto ends_lease = [](const Command& each) { return each.verb != Verb::send; };
        orphaned_ = true;
        // It had said all it meant to, so the worker's state will be known.
        if (std::ranges::any_of(queue_, ends_lease)) return hurry();
        if (running_) running_->fail({Code::crashed, "the lease's connection closed mid-call"});
        retire(Reason::holder_died);
        end();
    }

private:
    void on_grant() override {}
    void on_refusal(const Error& /*error*/) override {}

    void run() {
        while (holding() && !running_ && !spent_ && !queue_.empty()) {
            Command command = std::move(queue_.front());
            queue_.pop_front();
            queued_bytes_ -= command.request.size();
            if (command.verb == Verb::send) {
                begin_exchange(command);
            } else {
                command.verb == Verb::fail ? retire(Reason::holder_failed) : checkin();
                command.to.integer(1);
                end();
            }
        }
    }

    void begin_exchange(Command& command) {
        command.to.request_was_sent();
        if (const auto sent = send(std::move(command.request), command.timeout); !sent) {
            return command.to.fail({Code::bad_request, sent.problem().message});
        }
        running_ = command.to;
        if (orphaned_) hurry();
    }

    void on_reply(const Result<std::string>& reply) override {
        const ReplyTo to = *std::exchange(running_, std::nullopt);
        reply ? to.text(*reply) : to.fail({Code::failed, reply.problem().message});
        spent_ = worker().settings().one_shot();
        run();
    }

    void on_loss(worker::Fault& fault, const Error& error) override {
        const bool ended_normally = fault.reason == Reason::lease_timeout ||
                                    fault.reason == Reason::stop || fault.reason == Reason::spent;
        if (running_) {
            running_->fail(error);
        } else if (ended_normally) {
            leases_.remember(token_,
                             {Code::no_lease, "the lease ended: its worker " + fault.detail});
        } else {
            leases_.remember(token_, error);
        }
        end();
    }

    void end() {
        leases_.close(*this);
        for (const Command& command : std::exchange(queue_, {})) {
            command.verb == Verb::send ? command.to.fail(no_lease()) : command.to.integer(0);
        }
    }

    Leases& leases_;
    ConnectionId owner_;
    std::string token_;
    std::deque<Command> queue_;
    std::size_t queued_bytes_ = 0;
    std::optional<ReplyTo> running_;
    bool orphaned_ = false;
    bool spent_ = false;
};

Leases::Leases(io::Loop& loop) : graveyard_(loop) {}
Leases::~Leases() = default;

std::string Leases::open(std::shared_ptr<RunningPool> pool, Borrower& from, ConnectionId owner) {
    auto lease = std::make_unique<Lease>(*this, std::move(pool), from, owner);
    std::string token = lease->token();
    owners_.emplace(owner, token);
    leases_.emplace(token, std::move(lease));
    return token;
}

void Leases::send(const ReplyTo& to, const std::string& token, std::string request,
                  std::optional<Duration> timeout) {
    if (const auto found = leases_.find(token); found != leases_.end()) {
        return found->second->add({to, Lease::Verb::send, std::move(request), timeout});
    }
    const auto loss = losses_.extract(token);
    to.fail(loss ? loss.mapped() : no_lease());
}

void Leases::checkin(const ReplyTo& to, const std::string& token, bool failed) {
    if (const auto found = leases_.find(token); found != leases_.end()) {
        return found->second->add({to, failed ? Lease::Verb::fail : Lease::Verb::checkin});
    }
    losses_.erase(token);
    to.integer(0);
}

void Leases::owner_left(ConnectionId owner) {
    // Looked up afresh each time, since ending one lease can end others.
    for (auto owned = owners_.lower_bound({owner, ""});
         owned != owners_.end() && owned->first == owner;
         owned = owners_.lower_bound({owner, ""})) {
        leases_.at(owners_.extract(owned).value().second)->orphan();
    }
}

void Leases::close(const Lease& lease) {
    owners_.erase({lease.owner(), lease.token()});
    graveyard_.bury(std::move(leases_.extract(lease.token()).mapped()));
}

void Leases::remember(const std::string& token, const Error& error) {
    losses_.emplace(token, error);
    loss_order_.push_back(token);
    if (loss_order_.size() <= most_remembered) return;
    losses_.erase(loss_order_.front());
    loss_order_.pop_front();
}

}  // namespace procpool::server
