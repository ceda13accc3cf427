#pragma once

#include <deque>
#include <memory>
#include <unordered_map>
#include <unordered_set>

#include "io/graveyard.hpp"
#include "lending/call.hpp"
#include "lending/context.hpp"
#include "resp/client_connection.hpp"

namespace procpool::resp {

class OpenStream;

// A NEXT that waits for its part.
class PendingNext final : public PendingCommand {
public:
    PendingNext(const ReplyTo& to, const ClientConnection& client) : to_(to), client_(client) {}
    ~PendingNext() override;

    void urge() override;
    void resume() override;

private:
    friend class OpenStream;
    [[nodiscard]] bool may_have_part() const { return urged_ || !client_.paused(); }

    ReplyTo to_;
    const ClientConnection& client_;
    bool urged_ = false;
    OpenStream* stream_ = nullptr;
};

// A call whose parts wait here until NEXT takes them.
class OpenStream final : Pinned, lending::CallSink {
public:
    // With this much waiting, the worker is not read.
    static constexpr std::size_t most_buffered = 256 * kibibyte;

    OpenStream(lending::Budget& budget, std::shared_ptr<lending::RunningPool> pool,
               std::string request, lending::CallOptions options, io::Callback ended);
    ~OpenStream();

    void start() { call_->start(); }
    void add(PendingNext& next);
    // Its client has left.
    void give_up();

private:
    friend class PendingNext;
    void on_part(std::string&& part) override;
    void on_reply(worker::Reply reply) override;
    void on_failure(const Failure& failure) override;
    void deliver();
    void shed();

    lending::Account account_;
    io::Callback ended_;
    std::deque<lending::Payload> parts_;
    bool over_ = false;               // No more parts will come.
    std::optional<Failure> failure_;  // It follows the parts, in place of the end.
    std::deque<PendingNext*> waiting_;
    std::optional<lending::Call> call_;
};

// The calls that STREAM has started, by token.
class Streams : Pinned {
public:
    static constexpr std::size_t most_for_a_client = 1024;

    explicit Streams(const lending::Context& context)
        : context_(context), graveyard_(context.loop) {}

    // The token, unless the client has too many.
    std::optional<std::string> open(std::shared_ptr<lending::RunningPool> pool, std::string request,
                                    lending::CallOptions options);
    // False if there is no such stream.
    bool next(const std::string& token, PendingNext& next);
    void owner_left(pool::ClientId owner);

    static Failure no_stream();

private:
    struct Owner {
        // Its streams queue as a client of their own, which is never paused: the part that the
        // connection waits for may be behind any of them.
        pool::ClientId queues_as{};
        std::unordered_set<std::string> tokens;
    };

    lending::Context context_;
    std::unordered_map<std::string, std::unique_ptr<OpenStream>> streams_;
    std::unordered_map<pool::ClientId, Owner> owners_;
    io::Graveyard<OpenStream> graveyard_;
};

}  // namespace procpool::resp
