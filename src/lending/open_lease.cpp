#include "lending/open_lease.hpp"

#include <algorithm>

namespace procpool::lending {

struct Send::Turn {
    enum class Verb { send, checkin, fail, nothing };

    Verb verb;
    std::shared_ptr<CallRecord> call{};  // Of a send, until its outcome.
    OpenLease::CheckedIn checked_in{};
    OpenLease* queued_on = nullptr;

    [[nodiscard]] std::size_t charged() const { return call ? call->charged() : 0; }
};

Send::Send(Account& account, std::string request, CallOptions options, CallSink& sink)
    : turn_(std::make_shared<Turn>(Turn{
          Turn::Verb::send,
          std::make_shared<CallRecord>(account, std::move(request), std::move(options), sink)})) {}

Send::~Send() {
    if (!turn_->call) return;
    turn_->call->sink = nullptr;
    if (OpenLease* lease = turn_->queued_on) turn_->call->charge_to(lease->abandoned_);
}

void Send::withdraw(const Failure& failure) {
    if (OpenLease* lease = turn_->queued_on) {
        lease->dequeue(*turn_);
        lease->fail(*turn_, failure);
    } else if (turn_->verb == Turn::Verb::send && turn_->call) {
        // It has met no lease, and so no pool whose log could name it.
        std::exchange(turn_->call, nullptr)->sink->on_failure(failure);
    }
}

OpenLease::OpenLease(Loan& granted, Budget& budget, Ended ended)
    : abandoned_(budget, [this] { drop_abandoned(); }),
      loan_(granted, this),
      ended_(std::move(ended)) {}

OpenLease::~OpenLease() {
    for (const auto& turn : queue_) {
        dequeue(*turn);
        turn->call.reset();
    }
}

Failure OpenLease::no_lease() {
    return {Code::no_lease,
            "no such lease; it ends at CHECKIN, with its worker, or when the connection that took "
            "it closes"};
}

Failure OpenLease::overfull() {
    return {Code::full, "too much is queued on this lease; await replies"};
}

void OpenLease::send(Send& send) {
    if (!add(send.turn_)) fail(*send.turn_, overfull());
}

bool OpenLease::checkin(bool failed, CheckedIn done) {
    return add(std::make_shared<Turn>(Turn{.verb = failed ? Turn::Verb::fail : Turn::Verb::checkin,
                                           .checked_in = std::move(done)}));
}

bool OpenLease::add(std::shared_ptr<Turn> turn) {
    if (queue_.size() >= most_queued || queued_bytes_ > most_queued_bytes) return false;
    queued_bytes_ += turn->charged();
    turn->queued_on = this;
    queue_.push_back(std::move(turn));
    run();
    return true;
}

void OpenLease::orphan() {
    orphaned_ = true;
    // With its checkin queued, the owner has sent all it meant to, so the worker can be kept.
    if (std::ranges::any_of(queue_, [](const auto& turn) { return turn->checked_in != nullptr; })) {
        return loan_.hurry();
    }
    if (running_ && running_->call->sink == nullptr) {
        loan_.pool().records().caller_left(running_->call->trace);
    } else if (running_) {
        fail(*running_, {Code::crashed, "the lease's connection closed mid-call"});
    }
    loan_.close();
    end({});
}

void OpenLease::run() {
    while (loan_.holding() && !running_ && !loan_.spent() && !queue_.empty()) {
        auto turn = std::move(queue_.front());
        queue_.pop_front();
        if (turn->verb == Turn::Verb::send) {
            begin(std::move(turn));
        } else if (turn->checked_in) {
            turn->verb == Turn::Verb::fail ? loan_.give_up(Reason::holder_failed) : loan_.checkin();
            turn->checked_in(true);
            end({});
        }
    }
}

void OpenLease::begin(std::shared_ptr<Turn> turn) {
    dequeue(*turn);
    if (const auto sent = loan_.send(turn->call); !sent) {
        return fail(*turn, {Code::bad_request, sent.problem().message});
    }
    running_ = std::move(turn);
    if (orphaned_) loan_.hurry();
}

// The turn waits no more.
void OpenLease::dequeue(Turn& turn) {
    turn.verb = Turn::Verb::nothing;
    turn.queued_on = nullptr;
    queued_bytes_ -= turn.charged();
}

void OpenLease::fail(Turn& turn, const Failure& failure) {
    const auto call = std::exchange(turn.call, nullptr);
    Records& records = loan_.pool().records();
    const bool unwanted = call->sink == nullptr && !call->trace.sent;
    unwanted ? records.caller_left(call->trace) : call->end(records, failure);
}

// Drops every request whose client has left, since a later one may rely on an earlier one.
void OpenLease::drop_abandoned() {
    bool dropped = false;
    for (const auto& turn : queue_) {
        if (turn->verb == Turn::Verb::send && turn->call->sink == nullptr) {
            dequeue(*turn);
            fail(*turn, Budget::refusal());
            dropped = true;
        }
        // The worker is left halfway through something.
        if (dropped && turn->verb == Turn::Verb::checkin) turn->verb = Turn::Verb::fail;
    }
    std::erase_if(queue_, [](const auto& turn) { return turn->verb == Turn::Verb::nothing; });
}

void OpenLease::on_answer(worker::Answer&& answer) {
    const auto turn = std::exchange(running_, nullptr);
    std::exchange(turn->call, nullptr)->end(loan_.pool().records(), std::move(answer));
    run();
}

// A lease is taken for the worker's state, and that is now unknown.
void OpenLease::on_given_up(const Failure& failure) {
    fail(*running_, failure);
    loan_.give_up(Reason::call_timeout);
    end({});
}

void OpenLease::on_loss(const Loss& loss) {
    if (running_) {
        fail(*running_, loss.failure);
        return end({});
    }
    const bool ended_normally = loss.reason == Reason::lease_timeout ||
                                loss.reason == Reason::stop || loss.reason == Reason::spent;
    end(ended_normally ? Failure{Code::no_lease, "the lease ended: its worker " + loss.detail}
                       : loss.failure);
}

void OpenLease::end(std::optional<Failure> untold_loss) {
    ended_(std::move(untold_loss));
    for (const auto& turn : std::exchange(queue_, {})) {
        const bool unanswered = turn->verb == Turn::Verb::send;
        dequeue(*turn);
        if (turn->checked_in) turn->checked_in(false);
        if (unanswered) fail(*turn, no_lease());
    }
}

}  // namespace procpool::lending
