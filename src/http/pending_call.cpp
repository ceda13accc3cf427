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

Response reply_response(worker::Reply reply, const config::PoolSettings& pool) {
    if (reply.type.empty()) reply.type = config::reply_type(pool);
    return {.type = std::move(reply.type), .body = std::move(reply.bytes)};
}

Result<std::shared_ptr<lending::RunningPool>, Failure> choose_pool(const lending::Pools& pools,
                                                                   std::string_view name) {
    const std::string_view wanted = name.empty() ? config::default_pool : name;
    auto pool =
        name.empty() && pools.list().size() == 1 ? pools.list().front() : pools.find(wanted);
    if (!pool) return pools.no_pool(wanted);
    if (!pool->settings().worker_socket) return pool;
    return Failure{Code::bad_request,
                   "the workers of pool " + pool->name() + " are servers; use its gateway"};
}

PendingCall::PendingCall(std::shared_ptr<lending::RunningPool> pool, lending::CallOptions options,
                         std::string_view form_type, Responder& responder)
    : pool_(std::move(pool)),
      streams_(options.checkout.use == pool::Use::stream),
      options_(std::move(options)),
      responder_(responder) {
    if (!form_type.empty()) form_ = std::make_unique<FormReader>(form_type);
}

std::size_t PendingCall::held() const {
    return call_ ? 0 : options_.about.held() + (form_ ? form_->held() : 0);
}

void PendingCall::preview(std::string_view body) {
    if (form_) form_->read(body);
}

std::size_t PendingCall::largest_body() const {
    return settings().framing.max_request + (settings().textual() ? 1 : 0);
}

void PendingCall::start(lending::Account& account, std::string body) {
    if (const auto reader = std::exchange(form_, nullptr)) {
        auto& form = options_.about.form.emplace(reader->finish(body));
        const bool has_file = form && form->file_size > 0;
        if (has_file && settings().textual() &&
            body[form->file_start + form->file_size - 1] == '\n') {
            --form->file_size;
        }
    }
    if (settings().textual() && body.ends_with('\n')) body.pop_back();
    if (body.size() > settings().framing.max_request) {
        return responder_.respond(too_large(settings()));
    }
    lending::CallSink& self = *this;
    call_.emplace(pool_, account, std::move(body), std::move(options_), self).start();
}

void PendingCall::withdraw(const Failure& failure) {
    if (call_) call_->withdraw(failure);
}

void PendingCall::pause(bool paused) {
    if (call_ && events_) call_->pause(paused);
}

bool PendingCall::begin_events() {
    if (call_ && call_->running()) events();
    return events_.has_value();
}

void PendingCall::on_part(std::string&& part) {
    if (auto event = events().part(std::move(part)))
        responder_.send_event(std::move(*event), false);
}

void PendingCall::on_reply(worker::Reply reply) {
    if (streams()) return end_stream({.name = "done"});
    responder_.respond(reply_response(std::move(reply), settings()));
}

void PendingCall::on_failure(const Failure& failure) {
    Response response = responder_.word(failure);
    // A stream that no worker saw gets a status, so that a proxy can send it elsewhere.
    // So does one that is rejected before its first event.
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
