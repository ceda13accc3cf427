#include "lending/open_lease.hpp"

#include <algorithm>

namespace procpool::lending {

struct Send::Turn {
    enum class Verb { send, checkin, fail, nothing };

    Verb verb;
    std::shared_ptr<CallRecord> call{};  // Of a send, until its outcome.
    pool::ClientId sender{};
    OpenLease::CheckedIn checked_in{};
    OpenLease* lease = nullptr;  // While it is queued, or has a call that runs.

    [[nodiscard]] std::size_t charged() const { return call ? call->charged() : 0; }
};

Send::Send(Account& account, std::string request, CallOptions options, CallSink& sink)
    : turn_(std::make_shared<Turn>(
          Turn{.verb = Turn::Verb::send, .sender = options.checkout.client})) {
    turn_->call =
        std::make_shared<CallRecord>(account, std::move(request), std::move(options), sink);
}

Send::~Send() {
    if (!turn_->call) return;
    turn_->call->sink = nullptr;
    if (turn_->lease != nullptr) turn_->lease->sender_left(*turn_);
}

void Send::withdraw(const Failure& failure) {
    if (turn_->verb != Turn::Verb::send || !turn_->call) return;
    if (OpenLease* lease = turn_->lease) {
        lease->dequeue(*turn_);
        return lease->fail(*turn_, failure);
    }
    // It has met no lease, and so no pool whose log could name it.
    std::exchange(turn_->call, nullptr)->sink->on_failure(failure);
}

void Send::pause(bool paused) {
    if (running()) turn_->lease->loan_.pause_parts(paused);
}

bool Send::running() const {
    return turn_->call && turn_->lease != nullptr && turn_->lease->running_ == turn_;
}

std::string_view Send::reply_type() const { return turn_->call->reply.type; }

OpenLease::OpenLease(io::Loop& loop, Loan& granted, Budget& budget, pool::ClientId owner,
                     std::string caller, std::optional<Duration> idle, Ended ended)
    : abandoned_(budget, [this] { drop_abandoned(); }),
      loan_(granted, this),
      owner_(owner),
      caller_(std::move(caller)),
      idle_(loop, [this] { on_idle(); }),
      ended_(std::move(ended)) {
    if (!idle) return;
    terms_ = std::make_shared<LeaseTerms>(LeaseTerms{loan_.worker().settings(), *idle});
    idle_.set_after(*idle);
}

OpenLease::~OpenLease() {
    if (running_) running_->lease = nullptr;
    for (const auto& turn : queue_) {
        dequeue(*turn);
        turn->call.reset();
    }
}

Failure OpenLease::no_lease() {
    return {Code::no_lease,
            "no such lease; it ends when it is given back, with its worker, when the connection "
            "that took it closes, or if it is kept, after --lease-idle"};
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
    turn->lease = this;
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
    if (running_ && running_->call && running_->call->sink == nullptr) {
        loan_.pool().records().caller_left(std::exchange(running_->call, nullptr)->trace);
    }
    if (running_) fail(*running_, {Code::crashed, "the lease's connection closed mid-call"});
    if (!loan_.holding()) return;  // Telling the caller can make the pool act.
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
    if (!terms_ || !loan_.holding() || running_) return;
    idle_.set_after(terms_->idle);
    end_if_stopping();
}

void OpenLease::on_idle() {
    if (running_) return;
    if (terms_.use_count() > 1) return idle_.set_after(terms_->idle);
    loan_.close();
    end(Failure{Code::no_lease, "the lease ended: it had no call for --lease-idle " +
                                    format_duration(terms_->idle)});
}

void OpenLease::end_if_stopping() {
    if (!terms_ || running_ || !loan_.holding() || !loan_.pool().state().stopping()) return;
    loan_.checkin();
    end(Failure{Code::no_lease, "the lease ended: its pool was stopped"});
}

void OpenLease::begin(std::shared_ptr<Turn> turn) {
    dequeue(*turn);
    if (const auto sent = loan_.send(turn->call); !sent) {
        return fail(*turn, {Code::bad_request, sent.problem().message});
    }
    running_ = std::move(turn);
    running_->lease = this;
    if (orphaned_) loan_.hurry();
}

// The turn waits no more.
void OpenLease::dequeue(Turn& turn) {
    turn.verb = Turn::Verb::nothing;
    turn.lease = nullptr;
    queued_bytes_ -= turn.charged();
}

void OpenLease::fail(Turn& turn, const Failure& failure) {
    const auto call = std::exchange(turn.call, nullptr);
    if (!call) return;
    Records& records = loan_.pool().records();
    const bool unwanted = call->sink == nullptr && !call->trace.sent;
    unwanted ? records.caller_left(call->trace) : call->end(records, failure);
}

// A lease that a connection holds runs what is queued on it, since later requests may build on
// that. Its owner's running call is left to `orphan`.
void OpenLease::sender_left(Turn& turn) {
    if (&turn != running_.get()) {
        if (!terms_) return turn.call->charge_to(abandoned_);
        dequeue(turn);
        return fail(turn, no_lease());
    }
    if (!terms_ && (turn.sender == owner_ || !loan_.member().stdio->cancels())) return;
    loan_.pool().records().caller_left(std::exchange(turn.call, nullptr)->trace);
    loan_.cancel();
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
    turn->lease = nullptr;
    if (const auto call = std::exchange(turn->call, nullptr)) {
        call->end(loan_.pool().records(), std::move(answer));
    }
    run();
}

void OpenLease::on_given_up(const Failure& failure) {
    fail(*running_, failure);
    if (!loan_.holding()) return;  // Telling the caller can make the pool act.
    if (loan_.member().stdio->cancels()) return loan_.cancel();
    // A lease is taken for the worker's state, and that is now unknown.
    loan_.give_up(Reason::call_timeout);
    end({});
}

void OpenLease::on_loss(const Loss& loss) {
    if (running_ && running_->call) {
        fail(*running_, loss.failure);
        return end({});
    }
    const bool is_news = !terms_ && !running_ && loss.reason != Reason::lease_timeout &&
                         loss.reason != Reason::stop && loss.reason != Reason::spent;
    end(is_news ? loss.failure
                : Failure{Code::no_lease, "the lease ended: its worker " + loss.detail});
}

void OpenLease::end(std::optional<Failure> untold_loss) {
    idle_.cancel();
    const bool explains = untold_loss && untold_loss->code == Code::no_lease;
    const Failure failure = explains ? *untold_loss : no_lease();
    ended_(std::move(untold_loss));
    for (const auto& turn : std::exchange(queue_, {})) {
        dequeue(*turn);
        if (turn->checked_in) turn->checked_in(false);
        fail(*turn, failure);
    }
}

}  // namespace procpool::lending
