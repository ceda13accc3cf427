// The commands that use workers.

#include <array>

#include "base/text.hpp"
#include "resp/commands.hpp"
#include "resp/options.hpp"

namespace procpool::resp {
namespace {

class PendingCall final : public PendingCommand, lending::CallSink {
public:
    PendingCall(const Invocation& command, std::shared_ptr<lending::RunningPool> pool,
                lending::CallOptions options)
        : to_(command.to),
          call_(std::move(pool), command.connection.account(), std::move(command.words[2]),
                std::move(options), *this) {}

    void start() { call_.start(); }
    [[nodiscard]] Awaits awaits() const override { return Awaits::worker; }
    void withdraw(const Failure& failure) override { call_.withdraw(failure); }
    [[nodiscard]] Stage stage() const override {
        return call_.running() ? Stage::running : Stage::waiting;
    }
    void urge() override { call_.urge(); }

private:
    void on_reply(worker::Reply reply) override {
        to_.text(reply.bytes, call_.pool().state().waiting() > 0);
    }
    void on_failure(const Failure& failure) override { to_.fail(failure); }

    ReplyTo to_;
    lending::Call call_;
};

class PendingCheckout final : public PendingCommand, lending::LeaseRequest::Sink {
public:
    PendingCheckout(const Invocation& command, std::shared_ptr<lending::RunningPool> pool,
                    const Options& options)
        : to_(command.to),
          request_(std::move(pool), command.door.context().leases, options, options.keeps_lease,
                   *this) {}

    void start() { request_.start(); }
    [[nodiscard]] Awaits awaits() const override { return Awaits::worker; }
    void withdraw(const Failure& failure) override { request_.withdraw(failure); }
    void urge() override { request_.urge(); }

private:
    void on_lease(const std::string& token, const worker::Worker& worker) override {
        to_.reply([&](protocol::Writer& out) {
            out.array(3).text(token).integer(worker.pid()).text_or_null(worker.address().text());
        });
    }
    void on_failure(const Failure& failure) override { to_.fail(failure); }

    ReplyTo to_;
    lending::LeaseRequest request_;
};

class PendingSend final : public PendingCommand, lending::CallSink {
public:
    PendingSend(const Invocation& command, lending::CallOptions options)
        : to_(command.to),
          send_(command.connection.account(), std::move(command.words[2]), std::move(options),
                *this) {
        command.door.context().leases.send({command.words[1]}, send_);
    }

    [[nodiscard]] Awaits awaits() const override { return Awaits::lease; }
    void withdraw(const Failure& failure) override { send_.withdraw(failure); }

private:
    void on_reply(worker::Reply reply) override { to_.text(reply.bytes); }
    void on_failure(const Failure& failure) override { to_.fail(failure); }

    ReplyTo to_;
    lending::Send send_;
};

class PendingResult final : public PendingCommand, lending::CallSink {
public:
    // If it `cancels`, its reply is OK.
    explicit PendingResult(const Invocation& command, bool cancels = false)
        : follower(command.door.context().loop, *this), to_(command.to), cancels_(cancels) {}

    lending::Follower follower;

private:
    void on_reply(worker::Reply reply) override { cancels_ ? to_.ok() : to_.text(reply.bytes); }
    void on_failure(const Failure& failure) override { to_.fail(failure); }

    ReplyTo to_;
    bool cancels_;
};

// If there are none, the reply has been given.
std::optional<Options> options_from(const Invocation& command, std::size_t first, Allowed allowed) {
    auto options = parse_options(std::span(command.words).subspan(first), allowed);
    if (!options) {
        command.to.fail(options.problem());
        return std::nullopt;
    }
    options->checkout.client = command.connection.id();
    options->checkout.paused = command.connection.paused();
    return std::move(*options);
}

void keep(const Invocation& command, std::shared_ptr<lending::RunningPool> pool,
          lending::CallOptions options, bool submitted) {
    if (!submitted && command.connection.stalled()) {
        return command.to.fail(ClientConnection::unread_replies());
    }
    auto pending = std::make_unique<PendingResult>(command);
    command.door.context().keeper.keep(std::move(pool), std::move(command.words[2]),
                                       std::move(options), submitted, pending->follower);
    command.connection.add_pending(command.to, std::move(pending));
}

template <class Pending>
void queue_for_worker(const Invocation& command, pool::Use use, std::size_t first_option) {
    auto pool = command.pool(1);
    if (!pool) return;
    auto options =
        options_from(command, first_option, {.checkout = true, .request = use != pool::Use::lease});
    if (!options) return;
    options->checkout.use = use;
    if (options->once) return keep(command, std::move(pool), std::move(*options), false);
    auto pending = std::make_unique<Pending>(command, std::move(pool), std::move(*options));
    command.connection.stalled() ? pending->withdraw(ClientConnection::unread_replies())
                                 : pending->start();
    command.connection.add_pending(command.to, std::move(pending));
}

void call(const Invocation& command) { queue_for_worker<PendingCall>(command, pool::Use::call, 3); }

void checkout(const Invocation& command) {
    queue_for_worker<PendingCheckout>(command, pool::Use::lease, 2);
}

void stream(const Invocation& command) {
    auto pool = command.pool(1);
    if (!pool) return;
    auto options = options_from(command, 3, {.checkout = true, .request = true});
    if (!options) return;
    if (options->once) return command.to.fail(lending::cannot_keep_stream());
    const auto token = command.door.streams().open(std::move(pool), std::move(command.words[2]),
                                                   std::move(*options));
    if (token) return command.to.text(*token);
    command.to.fail({Code::full, "this connection has too many streams; read some to their end"});
}

void next(const Invocation& command) {
    auto pending = std::make_unique<PendingNext>(command.to, command.connection);
    if (!command.door.streams().next(command.words[1], *pending)) {
        return command.to.fail(Streams::no_stream());
    }
    command.connection.add_pending(command.to, std::move(pending));
}

void submit(const Invocation& command) {
    auto pool = command.pool(1);
    if (!pool) return;
    auto options = options_from(command, 3, {.checkout = true, .request = true});
    if (options) keep(command, std::move(pool), std::move(*options), true);
}

void result(const Invocation& command) {
    const protocol::Words& words = command.words;
    if (words.size() > 2 && (words.size() < 4 || !same_word(words[2], "WAIT"))) {
        return command.to.fail({Code::other, "the one option of RESULT is WAIT ms|FOREVER"});
    }
    const auto patience = words.size() > 2 ? parse_limit(words[3], 0) : Duration();
    if (!patience) return command.to.fail({Code::other, patience.problem().within("WAIT").message});
    auto pending = std::make_unique<PendingResult>(command);
    command.door.context().keeper.follow(words[1], *patience, pending->follower);
    command.connection.add_pending(command.to, std::move(pending));
}

void cancel(const Invocation& command) {
    auto pending = std::make_unique<PendingResult>(command, true);
    command.door.context().keeper.cancel(command.words[1], pending->follower);
    command.connection.add_pending(command.to, std::move(pending));
}

void send(const Invocation& command) {
    if (auto options = options_from(command, 3, {.request = true})) {
        command.connection.add_pending(command.to,
                                       std::make_unique<PendingSend>(command, std::move(*options)));
    }
}

void checkin(const Invocation& command) {
    const bool failed = command.words.size() > 2;
    if (failed && !same_word(command.words[2], "FAIL")) {
        return command.to.fail({Code::other, quote(command.words[2]) + " is not FAIL"});
    }
    const auto done = [to = command.to](bool ended) { to.integer(ended ? 1 : 0); };
    if (!command.door.context().leases.checkin({command.words[1]}, failed, done)) {
        command.to.fail(lending::OpenLease::overfull());
    }
}

constexpr std::size_t with_parameters = protocol::CommandReader::most_words;

constexpr auto pool_table = std::to_array<Command>({
    {"CALL",
     "pool request [NOWAIT | WAIT ms|FOREVER] [TIMEOUT ms] [KEY text] [PRIORITY high|normal|low] "
     "[ONCE key] [ID text] [PARAM|OFFER name value]...",
     2, with_parameters, call},
    {"STREAM", "pool request [options of CALL]", 2, with_parameters, stream},
    {"SUBMIT", "pool request [options of CALL]", 2, with_parameters, submit, Effect::lasting},
    {"RESULT", "token [WAIT ms|FOREVER]", 1, 3, result},
    {"CANCEL", "token", 1, 1, cancel, Effect::lasting},
    {"NEXT", "stream", 1, 1, next},
    {"SEND", "lease request [TIMEOUT ms] [ID text] [PARAM|OFFER name value]...", 2, with_parameters,
     send, Effect::lasting},
    {"CHECKOUT", "pool [KEEP] [NOWAIT | WAIT ms|FOREVER] [KEY text] [PRIORITY high|normal|low]", 1,
     8, checkout},
    {"CHECKIN", "lease [FAIL]", 1, 2, checkin, Effect::lasting},
});

}  // namespace

std::span<const Command> pool_commands() { return pool_table; }

}  // namespace procpool::resp
