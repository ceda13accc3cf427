#include "http/pending_call.hpp"

#include "base/text.hpp"
#include "config/http.hpp"
#include "config/resolve.hpp"
#include "http/problems.hpp"
#include "protocol/error_groups.hpp"

namespace procpool::http {
namespace {

EventMaker::Parts parts_of(const config::PoolSettings& settings) {
    if (settings.one_shot()) return EventMaker::Parts::pieces;
    const bool json = settings.function && settings.data == config::Data::json;
    return json ? EventMaker::Parts::lines : EventMaker::Parts::whole;
}

}  // namespace

std::variant<std::shared_ptr<lending::RunningPool>, Response> choose_pool(
    const lending::Pools& pools, std::string_view name) {
    const std::string_view wanted = name.empty() ? config::default_pool : name;
    auto pool =
        name.empty() && pools.list().size() == 1 ? pools.list().front() : pools.find(wanted);
    if (!pool) return problem(pools.no_pool(wanted));
    if (!pool->settings().worker_socket) return pool;
    return bad_request(400,
                       "the workers of pool " + pool->name() + " are servers; use its gateway");
}

PendingCall::PendingCall(std::shared_ptr<lending::RunningPool> pool,
                         const lending::CallOptions& options, Responder& responder)
    : pool_(std::move(pool)), options_(options), responder_(responder) {}

std::size_t PendingCall::largest_body() const {
    return settings().framing.max_request + (settings().textual() ? 1 : 0);
}

void PendingCall::start(lending::Account& account, std::string body) {
    if (settings().textual() && body.ends_with('\n')) body.pop_back();
    if (body.size() > settings().framing.max_request) {
        return responder_.respond(too_large(settings()));
    }
    lending::CallSink& self = *this;
    call_.emplace(pool_, account, std::move(body), options_, self).start();
}

void PendingCall::withdraw(const Failure& failure) {
    if (call_) call_->withdraw(failure);
}

void PendingCall::pause(bool paused) {
    if (call_ && events_) call_->pause(paused);
}

void PendingCall::on_part(std::string&& part) {
    if (auto event = events().part(std::move(part)))
        responder_.send_event(std::move(*event), false);
}

void PendingCall::on_reply(std::string reply) {
    if (streams()) return end_stream({.name = "done"});
    responder_.respond({.type = config::reply_type(settings()), .body = std::move(reply)});
}

void PendingCall::on_failure(const Failure& failure) {
    Response response = problem(failure);
    // A stream that no worker saw gets a status, so that a proxy can send it elsewhere.
    if (!streams() || (!events_ && !protocol::is_among(protocol::failures, failure.code))) {
        return responder_.respond(std::move(response));
    }
    end_stream({.name = "error", .data = std::string(chomp(response.body))});
}

void PendingCall::end_stream(Event last) {
    if (auto rest = events().rest()) responder_.send_event(std::move(*rest), false);
    responder_.send_event(std::move(last), true);
}

EventMaker& PendingCall::events() {
    return events_ ? *events_ : events_.emplace(parts_of(settings()));
}

}  // namespace procpool::http
