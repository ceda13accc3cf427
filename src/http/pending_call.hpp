#pragma once

#include <variant>

#include "http/events.hpp"
#include "http/response.hpp"
#include "lending/call.hpp"
#include "lending/pools.hpp"

namespace procpool::http {

// One POST to /call, from its head to its outcome. Destroying it gives the call up.
class PendingCall final : Pinned, lending::CallSink {
public:
    // None of these may destroy the call.
    class Responder {
    public:
        virtual void respond(Response response) = 0;
        // In place of that, any number of these, of which one is the last.
        virtual void send_event(Event event, bool last) = 0;

    protected:
        ~Responder() = default;
    };

    PendingCall(std::shared_ptr<lending::RunningPool> pool, const lending::CallOptions& options,
                Responder& responder);

    [[nodiscard]] const config::PoolSettings& settings() const { return pool_->settings(); }
    // It has room for a final newline that will be dropped.
    [[nodiscard]] std::size_t largest_body() const;

    // The response may come before this returns.
    void start(lending::Account& account, std::string body);
    // Refuses it, if it still waits for a worker.
    void withdraw(const Failure& failure);
    void pause(bool paused);

private:
    void on_part(std::string&& part) override;
    void on_reply(std::string reply) override;
    void on_failure(const Failure& failure) override;

    [[nodiscard]] bool streams() const { return options_.checkout.use == pool::Use::stream; }
    EventMaker& events();
    void end_stream(Event last);

    std::shared_ptr<lending::RunningPool> pool_;
    lending::CallOptions options_;
    Responder& responder_;
    std::optional<EventMaker> events_;  // From the first event on.
    std::optional<lending::Call> call_;
};

// The pool that a call is for, chosen as by `procpool call`; or else, the response.
std::variant<std::shared_ptr<lending::RunningPool>, Response> choose_pool(
    const lending::Pools& pools, std::string_view name);

}  // namespace procpool::http
