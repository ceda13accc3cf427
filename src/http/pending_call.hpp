#pragma once

#include "http/events.hpp"
#include "http/form.hpp"
#include "http/head.hpp"
#include "http/response.hpp"
#include "http/route.hpp"
#include "lending/context.hpp"

namespace procpool::http {

// One POST to /call or to a lease, from its head to its outcome. Destroying it gives the call up.
class PendingCall final : Pinned, lending::CallSink {
public:
    // None of these may destroy the call.
    class Responder {
    public:
        virtual void respond(Response response) = 0;
        // In place of that, any number of these, of which one is the last.
        virtual void send_event(Event event, bool last) = 0;
        // Or these. The first one's type is that of the body.
        virtual void send_chunk(std::string_view bytes, std::string_view type) = 0;
        virtual void end_chunks(bool whole) = 0;
        // For a failure of its call, or of the kept call with that id.
        [[nodiscard]] virtual Response word(const Failure& failure, std::string_view id) const = 0;

    protected:
        ~Responder() = default;
    };

    PendingCall(std::shared_ptr<lending::RunningPool> pool, lending::CallOptions options,
                std::string_view form_type, Responder& responder);
    // For a kept lease.
    PendingCall(lending::Leases& leases, LeaseRoute route,
                std::shared_ptr<const lending::LeaseTerms> terms, std::string_view form_type,
                Responder& responder);

    // Refuses what the head asks of a pool that cannot give it. Makes it a kept call, if asked.
    Outcome admit(const Head& head, const lending::Context& context);

    [[nodiscard]] const config::PoolSettings& settings() const {
        return terms_ ? terms_->settings : pool_->settings();
    }
    // It has room for a final newline that will be dropped.
    [[nodiscard]] std::size_t largest_body() const;
    // The memory that it takes before it starts. Then the call is charged for it.
    [[nodiscard]] std::size_t held() const;
    [[nodiscard]] bool sends_events() const { return sends_events_; }

    // With all of the body that has come.
    void preview(std::string_view body);
    // The response may come before this returns.
    void start(lending::Account& account, std::string body);
    // Refuses it, if it still waits for a worker.
    void withdraw(const Failure& failure);
    void pause(bool paused);
    // Settles that the response is a stream of events. False until a worker has the call.
    bool begin_events();

private:
    // For "Prefer: stream". The first part waits for the end of the turn. If the outcome comes by
    // then, as for a worker that makes no parts, the response is an ordinary one.
    struct Chunks {
        Chunks(io::Loop& loop, io::Callback send) : send_first(loop, std::move(send)) {}
        io::Deferred send_first;
        std::optional<worker::Reply> first;
        bool begun = false;
    };

    void on_part(std::string&& part) override;
    void on_reply(worker::Reply reply) override;
    void on_failure(const Failure& failure) override;

    Outcome keep_if_asked(const Head& head, const lending::Context& context);
    void give_token(const std::string& token);
    void take_chunk(std::string part);
    void send_first_chunk();
    EventMaker& events();
    void send_part(std::optional<Event> event);
    void end_stream(Event last);

    std::shared_ptr<lending::RunningPool> pool_;
    bool sends_events_ = false;
    lending::CallOptions options_;  // Until it starts.
    Responder& responder_;
    std::unique_ptr<FormReader> form_;  // While a form arrives.
    std::optional<EventMaker> events_;  // From the first event on.
    std::unique_ptr<Chunks> chunks_;
    bool stream_ended_ = false;  // The call may go on until the end of this turn.
    std::optional<lending::Call> call_;
    // In place of that and of the pool, for a lease.
    lending::Leases* leases_ = nullptr;
    lending::LeaseKey lease_{};
    std::shared_ptr<const lending::LeaseTerms> terms_;
    std::optional<lending::Send> send_;
    // Only for a kept call.
    lending::Keeper* keeper_ = nullptr;
    bool submitted_ = false;
    std::optional<lending::Follower> follower_;
};

// A request with no body, whose response takes time. That may come before the constructor returns.
class PendingResponse : Pinned {
public:
    virtual ~PendingResponse() = default;
};

// One GET or DELETE of /calls/TOKEN.
class PendingResult final : public PendingResponse, lending::CallSink {
public:
    PendingResult(const lending::Context& context, const KeptRoute& route,
                  PendingCall::Responder& responder);

private:
    void on_reply(worker::Reply reply) override;
    void on_failure(const Failure& failure) override;

    PendingCall::Responder& responder_;
    bool cancels_;
    lending::Follower follower_;
};

// The pool that a call is for, chosen as by `procpool call`; or else, why there is none.
Result<std::shared_ptr<lending::RunningPool>, Failure> choose_pool(const lending::Pools& pools,
                                                                   std::string_view name);

}  // namespace procpool::http
