#include "resp/streams.hpp"

#include "base/random.hpp"

namespace procpool::resp {

PendingNext::~PendingNext() {
    if (stream_ != nullptr) std::erase(stream_->waiting_, this);
}

void PendingNext::urge() {
    urged_ = true;
    resume();
}

void PendingNext::resume() {
    if (stream_ != nullptr) stream_->deliver();
}

// ---- One stream

OpenStream::OpenStream(lending::Budget& budget, std::shared_ptr<lending::RunningPool> pool,
                       std::string request, lending::CallOptions options, io::Callback ended)
    : account_(budget, [this] { shed(); }), ended_(std::move(ended)) {
    lending::CallSink& self = *this;
    call_.emplace(std::move(pool), account_, std::move(request), std::move(options), self);
}

OpenStream::~OpenStream() {
    for (PendingNext* next : waiting_) next->stream_ = nullptr;
}

void OpenStream::add(PendingNext& next) {
    next.stream_ = this;
    waiting_.push_back(&next);
    deliver();
}

void OpenStream::on_part(std::string&& part) {
    parts_.emplace_back(account_, std::move(part));
    deliver();
}

void OpenStream::on_reply(worker::Reply /*reply*/) {
    over_ = true;
    deliver();
}

void OpenStream::on_failure(const Failure& failure) {
    over_ = true;
    failure_ = failure;
    deliver();
}

// A reply may pause its connection, and with that the NEXTs that follow.
void OpenStream::deliver() {
    while (!waiting_.empty() && waiting_.front()->may_have_part() && (!parts_.empty() || over_)) {
        const ReplyTo to = waiting_.front()->to_;
        waiting_.front()->stream_ = nullptr;
        waiting_.pop_front();
        if (parts_.empty()) {
            failure_ ? to.fail(*failure_) : to.reply([](auto& out) { out.null(); });
            return give_up();
        }
        const std::string part = parts_.front().release();
        parts_.pop_front();
        account_.note_progress();
        to.text(part);
    }
    if (call_ && !over_) call_->pause(account_.held() > most_buffered);
}

void OpenStream::give_up() {
    // A call that has its outcome is not destroyed here, since this may run inside its callback.
    if (!over_) call_.reset();
    parts_.clear();
    for (PendingNext* next : std::exchange(waiting_, {})) {
        next->stream_ = nullptr;
        next->to_.fail(Streams::no_stream());
    }
    ended_();
}

void OpenStream::shed() {
    if (parts_.empty()) return call_->withdraw(lending::Budget::refusal());
    parts_.clear();
    over_ ? on_failure(lending::Budget::lost_reply())
          : call_->give_up(lending::Budget::lost_reply());
}

// ---- All of them

std::optional<std::string> Streams::open(std::shared_ptr<lending::RunningPool> pool,
                                         std::string request, lending::CallOptions options) {
    const pool::ClientId client = options.checkout.client;
    Owner& owner = owners_[client];
    if (owner.tokens.size() >= most_for_a_client) return std::nullopt;
    if (owner.queues_as == pool::ClientId{}) owner.queues_as = context_.pools.new_client();
    options.checkout.use = pool::Use::stream;
    options.checkout.client = owner.queues_as;
    options.checkout.paused = false;

    const std::string token = *owner.tokens.insert(random_token()).first;
    const auto ended = [this, client, token] {
        owners_.at(client).tokens.erase(token);
        graveyard_.bury(std::move(streams_.extract(token).mapped()));
    };
    auto& stream = streams_[token];
    stream = std::make_unique<OpenStream>(context_.budget, std::move(pool), std::move(request),
                                          std::move(options), ended);
    stream->start();
    return token;
}

bool Streams::next(const std::string& token, PendingNext& next) {
    const auto found = streams_.find(token);
    if (found == streams_.end()) return false;
    found->second->add(next);
    return true;
}

void Streams::owner_left(pool::ClientId owner) {
    const auto found = owners_.find(owner);
    if (found == owners_.end()) return;
    const auto& tokens = found->second.tokens;
    while (!tokens.empty()) streams_.at(*tokens.begin())->give_up();
    owners_.erase(found);
}

Failure Streams::no_stream() {
    return {
        Code::no_lease,
        "no such stream; it ends with its last part, or when the connection that began it closes"};
}

}  // namespace procpool::resp
